-- Plays examples/game with the options given, and saves a screenshot to the path in $SCREENSHOT.
-- luacheck: read globals engine on_key on_click, globals frame arg
arg[0] = "examples/game/game.lua"
dofile(arg[0])

local battle = require "battle"
local gmp = require "gmp"
local menu = require "menu"

local draw, wants_screenshot = frame, false

function frame(elapsed)
  draw(elapsed)
  if wants_screenshot then
    engine.screenshot(assert(os.getenv "SCREENSHOT"))
    engine.quit()
  end
end

local function wait_until(condition)
  while not condition() do
    gmp.frame()
  end
end

local function wait_for_kills(count)
  local goal = battle.kills + count
  wait_until(function()
    return battle.kills >= goal
  end)
end

local function pause()
  on_key "Space"
  local ticks, hop = battle.ticks, menu.hops[1]
  for _ = 1, 5 do
    wait_until(function()
      return menu.hops[1] ~= hop and menu.top > 0
    end)
    hop = menu.hops[1]
  end
  assert(battle.ticks == ticks, "a pause stops the battle, while the menu moves")
end

gmp.go(function()
  wait_until(function()
    return battle.creeps[1]
  end)
  pause()
  on_key "Space"

  local victim, err
  repeat -- Until one dies, rather than getting through.
    gmp.frame()
    victim = battle.creeps[1]
    err = victim and select(2, pcall(victim.task.wait, victim.task))
  until victim and victim.health == 0 and err
  assert(gmp.canceled(err), "death cancels a creep's task")
  assert(battle.creeps[1] ~= victim, "its clean-up has run")

  local gap, before = 10 * 32 + 11, battle.walls
  on_click(11 * 24, 10 * 24)
  wait_until(function()
    return battle.walls ~= before
  end)
  assert(battle.walls:view("u8")[gap + 1] == 1)
  local built = battle.now()
  wait_for_kills(10)
  wait_until(function()
    return battle.now() > built + 2 and #battle.creeps > 5
  end)
  for _, creep in ipairs(battle.creeps) do
    for _, cell in ipairs(creep.path or {}) do
      assert(cell ~= gap, "a new wall is avoided")
    end
  end
  pause()
  wants_screenshot = true
end)
