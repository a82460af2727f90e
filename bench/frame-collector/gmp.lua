local gmp = require "gmp"
local hrtime = require("luv").hrtime
local measure = require "measure"

local ENTITIES, FRAME, BUDGET = 10000, 1 / 60, 0.008
local options = { collect = ... ~= "unpaced" }
local world, trails, moves = gmp.world(), {}, 0

-- Most garbage dies in a frame, and some lives for a second.
for id = 1, ENTITIES do
  world:go(function()
    local position, trail = { x = id, y = 0 }, {}
    trails[id] = trail
    for frame = id, math.maxinteger do
      position = { x = position.x + gmp.frame(), y = position.y }
      if frame % 15 == 0 then
        trail[frame // 15 % 4 + 1] = position
      end
      moves = moves + 1
    end
  end)
end
world:step(math.huge)

local steps, peak = {}, 0
for frame = 1, measure.scaled(1000) do
  local start = hrtime()
  world:advance(FRAME)
  world:step(BUDGET, options)
  steps[frame] = (hrtime() - start) / 1e6
  peak = math.max(peak, collectgarbage "count")
end
collectgarbage()
assert(#trails == ENTITIES and moves > #steps * 100)
assert(peak < 3.5 * collectgarbage "count", "the collector fell behind")
table.sort(steps)
print(steps[math.ceil(#steps * 0.99)])
