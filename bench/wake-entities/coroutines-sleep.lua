-- Each entity yields how long to sleep, and every frame looks at all their due times. That is the
-- quickest way when all are due.
local measure = require "measure"

local ENTITIES, FRAME = 5000, 1 / 60
local entities, due, moves = {}, {}, 0

for id = 1, ENTITIES do
  entities[id] = coroutine.create(function()
    local sleep = coroutine.yield
    while true do
      sleep(FRAME)
      moves = moves + 1
    end
  end)
  due[id] = select(2, assert(coroutine.resume(entities[id])))
end

measure.time_each(ENTITIES * 1000, function(count)
  local resume, now = coroutine.resume, 0
  while moves < count do
    now = now + FRAME
    for id = 1, ENTITIES do
      if due[id] <= now then
        local _, duration = resume(entities[id])
        due[id] = now + duration
      end
    end
  end
end)
