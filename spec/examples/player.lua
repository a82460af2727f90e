-- Plays examples/game, which has been loaded, and saves a screenshot to the path in $SCREENSHOT.
-- luacheck: read globals engine on_key on_click game, globals frame
local gmp = require "gmp"

local draw, frames, wants_screenshot = frame, 0, false

function frame() -- At a fixed pace, however busy the machine is.
  frames = frames + 1
  draw(0.016)
  if wants_screenshot then
    engine.screenshot(assert(os.getenv "SCREENSHOT"))
    engine.quit()
  end
end

local function time_per_frame(count)
  local start, last = gmp.now(), frames + count
  while frames < last do
    gmp.yield()
  end
  count = frames - last + count -- A step that runs out of budget makes a goroutine miss a frame.
  return (gmp.now() - start) / count
end

gmp.go(function()
  local normal = time_per_frame(5)
  on_key "S"
  assert(math.abs(time_per_frame(5) - normal / 4) < 1e-6, "slow motion is a quarter of the pace")
  on_key "F"
  while not next(game.creeps) do
    gmp.yield()
  end
  on_key "Space"
  assert(time_per_frame(10) == 0, "a pause stops the clock")
  on_key "Space"

  local victim, err
  repeat -- Until one dies, rather than getting through.
    gmp.yield()
    victim = next(game.creeps)
    err = victim and select(2, pcall(victim.task.wait, victim.task))
  until victim and victim.health == 0 and err
  assert(gmp.canceled(err), "death cancels a creep's task")
  assert(not game.creeps[victim], "its clean-up has run")

  local gap = 10 * 32 + 11
  on_click(11 * 24, 10 * 24)
  assert(game.walls[gap])
  local kills, built = game.kills, gmp.now()
  while game.kills < kills + 10 do
    gmp.yield()
  end
  for creep in pairs(game.creeps) do
    for _, cell in ipairs(creep.since > built + 0.5 and creep.path or {}) do
      assert(cell ~= gap, "a new wall is avoided")
    end
  end
  print(("%d kills, %d paths, %d heaps"):format(game.kills, game.paths, gmp.stats().heaps))
  wants_screenshot = true
end)
