local measure = require "measure"

local ENTITIES, FRAME = 5000, 1 / 60
local entities, moves = {}, 0

for id = 1, ENTITIES do
  entities[id] = coroutine.create(function()
    local wait = coroutine.yield
    while true do
      wait()
      moves = moves + 1
    end
  end)
  assert(coroutine.resume(entities[id]))
end

measure.time_each(ENTITIES * 1000, function(count)
  local resume = coroutine.resume
  while moves < count do
    for id = 1, ENTITIES do
      resume(entities[id], FRAME)
    end
  end
end)
