-- A tower defence. Click to add or remove a wall. Space pauses, S is slow motion, F is fast, and
-- Escape quits. The options are --record FILE, --replay FILE, --mod FILE and --speed N.
--
-- This file has the frame and the inputs. battle.lua has the rules, which run in a world, and
-- map.lua the buffer that the path-finders share. menu.lua moves while the world stands still,
-- mod.lua runs a mod in a sandbox, and recording.lua keeps the inputs for a replay.
-- luacheck: read globals engine, globals frame on_key on_click on_quit
local folder = arg[0]:match "^(.*/)" or "./"
package.path = folder .. "?.lua;" .. package.path

local battle = require "battle"
local gmp = require "gmp"
local menu = require "menu"
local recording = require "recording"
local run_mod = require "mod"
local view = require "view"

local MAX_LAG = 0.05

local options = { record = false, replay = false, mod = folder .. "mods/waves.lua", speed = "1" }
for i = 1, #arg, 2 do
  local name = arg[i]:match "^%-%-(%l+)$"
  assert(options[name] ~= nil and arg[i + 1], "unknown or incomplete option " .. arg[i])
  options[name] = arg[i + 1]
end

local speed = assert(tonumber(options.speed), "--speed takes a number")
local replay = options.replay and recording.read(options.replay)
local record = options.record and recording.writer(options.record) or function() end
local seed = replay and replay.seed or math.random(1 << 30)

local inputs = {} -- For the next tick.

local function give(input)
  inputs[#inputs + 1] = input
end

local function tick()
  local taken = replay and (replay.inputs[battle.ticks + 1] or {}) or inputs
  inputs = {}
  battle.tick(taken)
  for _, input in ipairs(taken) do
    record(battle.ticks, input)
  end
end

local function is_over()
  return replay and battle.ticks == replay.ticks
end

local owed = 0 -- Seconds by which the battle is behind.

---Turns real time into ticks of a fixed length. After a long frame or a late path, the battle
---slows down rather than jumps.
local function catch_up(elapsed)
  owed = math.min(owed + elapsed * speed, battle.TICK + MAX_LAG * speed)
  while owed >= battle.TICK and battle.can_tick() and not is_over() do
    owed = owed - battle.TICK
    tick()
  end
end

record(0, { "seed", seed })
battle.start(seed)
if not replay then
  gmp.go(run_mod, options.mod, battle, give)
end

-- What the engine calls

function frame(elapsed)
  gmp.step "2ms" -- The goroutines that are in no world: the menu's, and the one that asks the mod.
  if is_over() then
    engine.quit()
  elseif not menu.is_open() then
    catch_up(elapsed)
  end
  view.draw()
  menu.draw()
  local title = "%d points: %d stopped, %d through (%gx)"
  engine.title(title:format(battle.score, battle.kills, battle.leaks, speed))
end

function on_key(key)
  local chosen = ({ S = 0.25, F = 4 })[key]
  if chosen then
    speed = speed == chosen and 1 or chosen
  elseif key == "Space" then
    menu.toggle()
  elseif key == "Escape" then
    engine.quit()
  end
end

function on_click(x, y)
  local cell = view.cell_at(x, y)
  if cell then
    give { "wall", cell }
  end
end

function on_quit()
  record(battle.ticks, { "end", battle.score })
  print(("%d points after %d ticks"):format(battle.score, battle.ticks))
  if is_over() and battle.score ~= replay.score then
    error(("the recorded game scored %d"):format(replay.score), 0)
  end
end
