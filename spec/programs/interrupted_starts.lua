-- A hook raises at each call and return in turn, as Ctrl-C may, in every way of starting work.
local gmp = require "gmp"

local group, pool = gmp.group { limit = 1 }, gmp.pool { size = 1 }
local starters = {
  function()
    gmp.spawn(type, 1)
  end,
  function()
    gmp.task(type, 1):wait()
  end,
  function()
    gmp.offload(type, 1)
  end,
  function()
    gmp.pool { size = 1 }:run(type, 1)
  end,
  function()
    pool:run(type, 1)
  end,
  function()
    group:go(type, 1)
    group:spawn(type, 1)
    group:wait()
  end,
}
for _, start in ipairs(starters) do
  start()
  for strike = 1, math.huge do
    local events, main = 0, coroutine.running()
    local function hook()
      if coroutine.running() ~= main then
        return
      end
      events = events + 1
      if events == strike then
        debug.sethook()
        error("struck", 0)
      end
    end
    local ok, message = pcall(function()
      debug.sethook(hook, "cr")
      start()
      debug.sethook()
    end)
    assert(ok == (events < strike) and (ok or message == "struck"), message)
    if ok then
      break
    end
  end
end
group:wait()
