-- schedules.lua FIRST [LAST]: runs the generated programs with these seeds, printing each seed.
-- Then it leaves one more running, for the state to close around it.
local Dice = require "spec.stress.dice"
local gmp = require "gmp"
local manners = require "spec.stress.manners"
local mesh = require "spec.stress.mesh"
local scenes = require "spec.stress.scenes"

local SCENES = {
  mesh.play,
  mesh.play,
  mesh.play,
  scenes.gate,
  scenes.turns,
  scenes.tree,
  scenes.burst,
  scenes.stream,
  scenes.meddle,
}

local function run_program(seed)
  local dice = Dice.new(seed):fork()
  gmp.config {
    procs = dice:pick { 1, 2, 3, 8 },
    max_threads = dice:pick { 2, 4, 10000, 10000 },
    slice = dice:pick { 0.0001, 0.001 },
    preempt = dice:pick { "safe", "all" },
  }
  local pool <close> = gmp.pool { size = dice:roll(3) }
  local start, wait = manners.cast(dice, pool)
  for _ = 1, dice:roll(3) do
    start(dice:pick(SCENES), pool)
  end
  wait()
end

local function await_the_end_of_everything()
  while gmp.stats().goroutines > 1 or gmp.stats().heaps > 1 do
    gmp.sleep(0.001)
  end
end

gmp.config {
  on_error = function(why, traceback)
    if not tostring(why):find "kept its siblings waiting" then -- A busy machine can cause that.
      io.stderr:write(tostring(why), "\n", traceback, "\n")
      os.exit(1)
    end
  end,
}
io.stdout:setvbuf "line"
local first = math.tointeger(arg[1])
local last = math.tointeger(arg[2] or first)
for seed = first, last do
  print("seed " .. seed)
  run_program(seed)
  await_the_end_of_everything()
end

print "closing"
gmp.go(run_program, last + 1)
gmp.sleep(10 * Dice.new(last):moment())
