local gmp = require "gmp"
local measure = require "measure"

local ENTITIES, FRAME = 5000, 1 / 60
local sleeps = ... == "sleep"
local world, moves = gmp.world(), 0

for _ = 1, ENTITIES do
  world:go(function()
    local wait = sleeps and gmp.sleep or gmp.frame
    while true do
      wait(FRAME)
      moves = moves + 1
    end
  end)
end
world:step(math.huge)

measure.time_each(ENTITIES * 1000, function(count)
  while moves < count do
    world:advance(FRAME)
    world:step(0.008)
  end
end)
