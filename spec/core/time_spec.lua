local gmp = require "gmp"
local support = require "spec.support"

describe("gmp.sleep", function()
  it("blocks for at least the duration, given as a number or as text", function()
    for _, duration in ipairs { 0.003, "3ms", " 3000 µs\r\n" } do
      local start = gmp.now()
      gmp.sleep(duration)
      assert.is_true(gmp.now() - start >= 0.003)
    end
  end)

  it("blocks only its goroutine, and wakes sleepers by their deadlines", function()
    local woken = gmp.chan(50)
    for _ = 1, 50 do
      gmp.go(function()
        local duration = math.random(20) / 1000
        local sleeper = { earliest = gmp.now() + duration }
        gmp.go(function()
          sleeper.latest = gmp.now() + duration
        end)
        gmp.sleep(duration)
        woken:send(sleeper)
      end)
    end
    local bound = 0
    for _ = 1, 50 do
      local sleeper = woken:recv()
      assert.is_true(gmp.now() >= sleeper.earliest)
      assert.is_true((sleeper.latest or math.huge) >= bound)
      bound = math.max(bound, sleeper.earliest)
    end
  end)

  it("shares one clock with other heaps", function()
    local start = gmp.now()
    local finish = gmp.offload(function()
      gmp.sleep "2ms"
      return gmp.now()
    end)
    assert.is_true(start + 0.002 <= finish and finish <= gmp.now())
  end)

  it("takes a duration too long for the clock as for ever", function()
    for _, duration in ipairs { math.huge, 1e300, math.maxinteger, "99999999999w" } do
      assert.same({ false, "timeout" }, { gmp.timeout("1ms", gmp.sleep, duration) })
    end
  end)

  it("takes a negative number as a time that has passed", function()
    assert.same({ true }, { gmp.timeout("1h", gmp.sleep, -math.huge) })
  end)

  it("says what is wrong with a bad duration", function()
    assert.matches("5 has no unit", select(2, pcall(gmp.sleep, "5")))
    assert.matches("bad argument #1", select(2, pcall(gmp.sleep, 0 / 0)))
    assert.matches("bad argument #1", select(2, pcall(gmp.sleep, {})))
    assert.matches("bad argument #1", select(2, pcall(gmp.sleep)))
  end)

  it("does not load the grammar for a number", function()
    support.check [[
      gmp.sleep(0.001)
      assert(not package.loaded.lpeg)
    ]]
  end)
end)

describe("gmp.after", function()
  it("delivers the time, once", function()
    local start = gmp.now()
    local timer = gmp.after "2ms"
    local time = timer:recv()
    assert.is_true(start + 0.002 <= time and time <= gmp.now())
    assert.same({ nil, "timeout" }, { timer:recv "5ms" })
  end)

  it("is a channel to select and to other heaps", function()
    assert.equal(3, (gmp.select { gmp.chan(), gmp.after "1h", gmp.after "1ms" }))
    local timer = gmp.after "1ms"
    assert.is_number(gmp.offload(function()
      return timer:recv()
    end))
  end)

  it("delivers no stale value after stop or reset", function()
    local stopped, reset = gmp.after "1ms", gmp.after "1ms"
    gmp.sleep "3ms"
    stopped:stop()
    reset:reset "1h"
    assert.is_nil(gmp.select { stopped, reset, timeout = "3ms" })
  end)

  it("wakes a receiver that was waiting when it is reset", function()
    local timer = gmp.after "1h"
    gmp.go(timer.reset, timer, "1ms")
    assert.is_number(timer:recv())
    timer:stop()
    gmp.spawn(function()
      timer:reset "1ms"
    end)
    assert.is_number(timer:recv())
  end)

  it("fires for a goroutine that alone holds it", function()
    gmp.go(collectgarbage)
    assert.is_number(gmp.after("2ms"):recv())
  end)

  it("cannot be sent to", function()
    local timer = gmp.after "1h"
    assert.is_false(pcall(timer.trysend, timer, 1))
  end)
end)

describe("gmp.ticker", function()
  it("delivers again and again, never early", function()
    local start = gmp.now()
    local ticker = gmp.ticker "2ms"
    for tick = 1, 5 do
      assert.is_true(ticker:recv() >= start + tick * 0.002)
    end
    ticker:stop()
    assert.same({ nil, "timeout" }, { ticker:recv "5ms" })
  end)

  it("drops the ticks that a slow reader missed", function()
    local ticker = gmp.ticker "1ms"
    gmp.sleep "20ms"
    local woke = gmp.now()
    ticker:recv()
    assert.is_true(ticker:recv() >= woke)
    ticker:stop()
  end)

  it("goes on at a new period after reset", function()
    local ticker = gmp.ticker "1h"
    ticker:reset "1ms"
    assert.is_true(ticker:recv() < ticker:recv())
    ticker:stop()
  end)

  it("needs a period above zero", function()
    assert.matches("bad argument #1", select(2, pcall(gmp.ticker, 0)))
  end)

  it("is collected once nobody holds it, and then hides no deadlock", function()
    support.check [[
      local weak = setmetatable({ [gmp.ticker "1ms"] = true }, { __mode = "k" })
      collectgarbage(); collectgarbage()
      assert(next(weak) == nil)
      local ch = gmp.chan()
      assert(tostring(select(2, pcall(ch.recv, ch))):find "deadlock")
    ]]
  end)
end)

describe("gmp.timeout", function()
  it("calls the function in this goroutine, and returns its results", function()
    local results = table.pack(gmp.timeout("1h", function(a)
      gmp.yield()
      return gmp.id(), a, nil
    end, "a"))
    assert.same({ true, gmp.id(), "a", n = 4 }, results)
  end)

  it("lets the function's own error through", function()
    local problem = {}
    assert.equal(problem, select(2, pcall(gmp.timeout, "1h", error, problem)))
  end)

  it("ends every kind of wait, which then did not happen", function()
    local ch = gmp.chan()
    for _, call in ipairs {
      { ch.recv, ch },
      { ch.recv, ch, "1h" },
      { ch.send, ch, 1 },
      { ch.trysend, ch, 1, "1h" },
      { gmp.select, { ch, { ch, 1 } } },
      { gmp.sleep, "1h" },
      { gmp.run, ch.recv, ch },
    } do
      assert.same({ false, "timeout" }, { gmp.timeout("1ms", table.unpack(call)) })
      assert.is_nil(gmp.select { ch, { ch, 1 }, default = true })
    end
  end)

  it("raises a cancellation error at each blocking call until it returns", function()
    local errors = {}
    gmp.timeout("1ms", function()
      for attempt = 1, 3 do
        errors[attempt] = gmp.canceled(select(2, pcall(gmp.sleep, "1h")))
      end
    end)
    assert.same({ true, true, true }, errors)
    assert.is_false(gmp.canceled "canceled")
    gmp.sleep "1ms"
  end)

  it("nests, and each call answers for its own deadline", function()
    local inner = { gmp.timeout("1h", gmp.timeout, "1ms", gmp.sleep, "1h") }
    assert.same({ true, false, "timeout" }, inner)
    local outer = { gmp.timeout("1ms", gmp.timeout, "1h", gmp.sleep, "1h") }
    assert.same({ false, "timeout" }, outer)
  end)

  it("leaves no deadline behind", function()
    gmp.timeout("1ms", math.abs, 1)
    pcall(gmp.timeout, "1ms", error)
    assert.is_true(pcall(gmp.sleep, "3ms"))
  end)

  it("cannot be yielded out of, which would leave its deadline with the resumer", function()
    local resumed, why = coroutine.resume(coroutine.create(gmp.timeout), "1h", coroutine.yield)
    assert.is_false(resumed)
    assert.matches("yield", why)
  end)

  it("does not reach siblings", function()
    local ch = gmp.chan()
    gmp.timeout("1ms", function()
      gmp.go(function()
        ch:send((pcall(gmp.sleep, "5ms")))
      end)
      gmp.sleep "1h"
    end)
    assert.is_true(ch:recv())
  end)
end)

describe("cancellation is held off", function()
  it("inside gmp.shield, and arrives after it", function()
    local results
    local outcome = table.pack(gmp.timeout("1ms", function()
      results = table.pack(gmp.shield(function(a)
        gmp.sleep "5ms"
        return a, nil
      end, "a"))
      gmp.sleep "1h"
    end))
    assert.same({ false, "timeout", n = 2 }, outcome)
    assert.same({ "a", n = 2 }, results)
  end)

  it("but not from a timeout that begins inside the shield", function()
    assert.same({ false, "timeout" }, { gmp.shield(gmp.timeout, "1ms", gmp.sleep, "1h") })
  end)

  it("no longer once a shielded function has raised", function()
    local finished = gmp.timeout("1ms", function()
      pcall(gmp.shield, error)
      gmp.sleep "1h"
    end)
    assert.is_false(finished)
  end)

  it("in a deferred call", function()
    local cleaned = false
    gmp.timeout("1ms", function()
      local _ <close> = gmp.defer(function()
        gmp.sleep "2ms"
        cleaned = true
      end)
      gmp.sleep "1h"
    end)
    assert.is_true(cleaned)
  end)
end)
