-- Cancellations and errors that pass through a binding layer, which keeps only their text.
-- luacheck: read globals BINDER
local gmp = require "gmp"

gmp.config {
  on_error = function(err)
    print("reported", err)
  end,
}

local function check(way)
  local call = (BINDER or require "binder")[way]
  local function forever()
    gmp.sleep(math.huge)
  end
  local function times_out(...)
    assert(select(2, gmp.timeout("1ms", ...)) == "timeout")
  end

  times_out(call, forever)
  times_out(call, function()
    call(forever)
  end)
  times_out(call, function()
    coroutine.wrap(forever)()
  end)
  times_out(function()
    coroutine.wrap(call)(forever)
  end)
  times_out(call, function()
    error(select(2, pcall(forever)))
  end)
  times_out(function()
    local _, err = pcall(call, forever)
    assert(gmp.canceled(err), err)
    error(err)
  end)
  if way == "call" or way == "call_with_traceback" then
    times_out(call, function()
      while true do
      end
    end)
    assert(select(
      "#",
      gmp.run(function()
        return call(gmp.exit), "went on"
      end)
    ) == 0)
  end

  -- A third goroutine cancels, as this one may lie under the callback on the main thread.
  local task = gmp.task(call, forever)
  gmp.go(task.cancel, task)
  local _, ending = pcall(task.wait, task)
  assert(gmp.canceled(ending) and tostring(ending) == "canceled", ending)

  -- An error of the script's own is passed on, even while a cancellation is due.
  for _, words in ipairs { "canceled", "it canceled", "canceled (gmp: 0x1)", "goroutine exit" } do
    local function fail()
      pcall(forever)
      error(words, 0)
    end
    local ok, err = pcall(gmp.timeout, "1ms", call, fail)
    assert(not ok and not gmp.canceled(err) and err:find(words, 1, true), err)
    task = gmp.task(call, fail)
    gmp.go(task.cancel, task)
    ok, err = pcall(task.wait, task)
    assert(not ok and not gmp.canceled(err) and err:find(words, 1, true), err)
  end
end

local ways = { "call", "call_with_traceback", "call_on_new_thread", "call_on_main_thread" }
for _, way in ipairs(ways) do
  check(way)
  gmp.run(check, way)
  gmp.offload(check, way)
end
