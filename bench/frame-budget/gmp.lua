local gmp = require "gmp"
local hrtime = require("luv").hrtime
local measure = require "measure"

local makes_garbage = ... == "garbage"
local ENTITIES, FRAME = 10000, 1 / 60
local world = { moves = 0, spins = 0 }

gmp.config { clock = "manual" }
for id = 1, ENTITIES do
  gmp.go(function()
    local position = { x = id, y = 0 }
    while true do
      gmp.sleep(FRAME * (1 + id % 10))
      position = makes_garbage and { x = position.x } or position
      position.x, position.y = position.x + 1, math.sin(position.x)
      world.moves = world.moves + 1
    end
  end)
end
gmp.yield()
gmp.go(gmp.preemptible, function()
  while true do
    world.spins = world.spins + 1
  end
end)

local steps = {}
for frame = 1, measure.scaled(1000) do
  gmp.advance(FRAME)
  local start = hrtime()
  gmp.step(0.002)
  steps[frame] = (hrtime() - start) / 1e6
end
assert(world.moves > #steps * 100 and world.spins > 0)
table.sort(steps)
print(steps[math.ceil(#steps * 0.99)])
