local support = require "spec.support"
local check = support.check

describe("gmp.step", function()
  it("runs what is ready, and says when more is due", function()
    check [[
      assert(gmp.step() == math.huge)
      local log, ch = {}, gmp.chan()
      gmp.go(function() log[#log + 1] = ch:recv() gmp.sleep(3600) end)
      gmp.go(function() ch:send "handed over" end)
      local due = gmp.step(60)
      assert(log[1] == "handed over" and due > 3500 and due <= 3600, due)
    ]]
  end)

  it("resumes a goroutine that yields at the next step, in the same order", function()
    check [[
      local log = {}
      gmp.go(function() while true do log[#log + 1] = "a" gmp.yield() end end)
      gmp.go(function() while true do log[#log + 1] = "b" coroutine.yield() end end)
      for frame = 1, 3 do
        assert(gmp.step(60) == 0)
        assert(table.concat(log) == ("ab"):rep(frame))
      end
      gmp.yield()
      assert(#log == 8, "blocking runs them too")
    ]]
  end)

  it("stops at the budget, having run at least one goroutine", function()
    check [[
      local ran = 0
      for _ = 1, 3 do gmp.go(function() ran = ran + 1 end) end
      assert(gmp.step(0) == 0 and ran == 1)
      assert(gmp.step(0) == 0 and ran == 2)
      assert(gmp.step(0) == math.huge and ran == 3)
      local ping, pong = gmp.chan(), gmp.chan()
      gmp.go(function() while true do ping:send(1) pong:recv() end end)
      gmp.go(function() while true do pong:send(ping:recv()) end end)
      assert(gmp.step "2ms" == 0)
    ]]
  end)

  it("preempts a runaway, which then goes behind the others", function()
    for _, runaway in ipairs { "gmp.preemptible, spin", "function() while true do end end" } do
      check([[
        local shared, frames = {}, 0
        local function spin() while true do shared.n = 1 end end
        gmp.go(function() while true do frames = frames + 1 gmp.yield() end end)
        gmp.go(]] .. runaway .. [[)
        for _ = 1, 20 do assert(gmp.step(0.002) == 0) end
        assert(frames >= 10, frames)
      ]])
    end
  end)

  it("raises an uncaught error", function()
    local result = support.run [[
      gmp.go(error, "in a frame")
      print(pcall(gmp.step))
    ]]
    assert.equal("false\tin a frame\n", result.stdout)
  end)

  it("is refused outside the main goroutine", function()
    check [[
      local ok, why = pcall(gmp.run, gmp.step)
      assert(not ok and why:find "only for the main goroutine", why)
    ]]
  end)
end)

describe("gmp.pollfd", function()
  local prelude = [[
    local socket = require "socket"
    local fd = gmp.pollfd()
    local watched = { { getfd = function() return fd end } }
    local function readable(timeout) return #socket.select(watched, nil, timeout) == 1 end
    local is_signaled = require("system_calls").is_signaled -- On Windows it is an event.
    if is_signaled then readable = function(timeout) return is_signaled(fd, timeout) end end
    local function drive(done)
      while not done() do
        assert(readable(15), "the descriptor never became readable")
        gmp.step()
      end
    end
  ]]

  it("is readable exactly while the host's own calls have left work", function()
    check(prelude .. [[
      assert(gmp.pollfd() == fd and not readable(0))
      local ch, got = gmp.chan(), nil
      gmp.go(function() got = ch:recv() end)
      assert(readable(15))
      gmp.step()
      assert(not readable(0))
      assert(ch:trysend(7))
      assert(readable(15))
      gmp.step()
      assert(got == 7 and not readable(0))
    ]])
  end)

  it("wakes the host for a timer, another heap and a socket", function()
    check(prelude .. [[
      local count = 0
      gmp.go(function() gmp.sleep(0.005) count = count + 1 end)
      drive(function() return count == 1 end)
      gmp.go(function() count = count + gmp.offload(function() return 1 end) end)
      drive(function() return count == 2 end)
      local listener <close> = assert(gmp.net.listen("tcp", "127.0.0.1:0"))
      gmp.go(function() assert(listener:accept()):close() count = count + 1 end)
      gmp.step()
      local client = assert(socket.connect(listener:addr():match "(.*):(%d+)"))
      drive(function() return count == 3 end)
      client:close()
    ]])
  end)

  it("stays right after the main goroutine has blocked, and under the manual clock", function()
    check(prelude .. [[
      gmp.config { clock = "manual" }
      local woke
      gmp.go(function() gmp.sleep(1) woke = true end)
      gmp.yield()
      gmp.step()
      assert(not readable(0))
      gmp.advance(1)
      drive(function() return woke end)
    ]])
  end)
end)

describe("the manual clock", function()
  it("moves only when the host says", function()
    check [[
      assert(gmp.config().clock == "real")
      assert(not pcall(gmp.advance, 1))
      assert(gmp.config { clock = "manual" }.clock == "manual")
      local start, log = gmp.now(), {}
      for _, name in ipairs { "a", "b", "c", "d", "e", "f" } do
        gmp.go(function() gmp.sleep(name == "a" and 2 or 1) log[#log + 1] = name end)
      end
      local timer = gmp.after "1.5s"
      assert(gmp.step(60) == math.huge and gmp.now() == start)
      gmp.advance(0.999)
      gmp.step(60)
      assert(#log == 0)
      gmp.advance "1ms"
      gmp.step(60)
      assert(table.concat(log) == "bcdef" and #timer == 0, "equal deadlines keep their order")
      gmp.advance(1)
      gmp.step(60)
      assert(log[6] == "a" and timer:recv(0) and math.abs(gmp.now() - start - 2) < 1e-6)
      assert(not pcall(gmp.advance, -1) and not pcall(gmp.advance, math.huge))
    ]]
  end)

  it("holds for other heaps, and carries on in real time when switched back", function()
    check [[
      gmp.config { clock = "manual" }
      local ready, done = gmp.chan(), gmp.chan()
      gmp.spawn(function()
        local timer = gmp.after(3600)
        ready:send(true)
        done:send(timer:recv())
        gmp.sleep(0.001)
        done:send(true)
      end)
      local start = gmp.now()
      ready:recv()
      gmp.advance(3600)
      assert(math.abs(done:recv() - start - 3600) < 1e-6)
      gmp.config { clock = "real" }
      assert(done:recv() and gmp.now() >= start + 3600)
    ]]
  end)

  it("leaves I/O timeouts real, even inside gmp.timeout", function()
    check [[
      gmp.config { clock = "manual" }
      local listener <close> = assert(gmp.net.listen("tcp", "127.0.0.1:0"))
      local conn <close> = assert(gmp.net.dial("tcp", listener:addr()))
      conn:settimeout(0.005)
      local ok, line, why = gmp.timeout(1, conn.read, conn, "l")
      assert(ok and line == nil and why == "timeout")
      conn:settimeout(3600)
      gmp.go(gmp.advance, 1)
      assert(gmp.timeout(1, conn.read, conn, "l") == false)
    ]]
  end)

  it("calls a sleep that nobody can end a deadlock", function()
    check [[
      gmp.config { clock = "manual" }
      local ok, why = pcall(gmp.sleep, 1)
      assert(not ok and why:find "deadlock", why)
    ]]
  end)
end)

describe("gmp.test", function()
  local gmp = require "gmp"

  it("runs an hour of back-off at once, inside busted", function()
    local before = gmp.now()
    local elapsed, extra = gmp.test(function()
      assert.equal(0, gmp.now())
      for attempt = 0, 11 do
        gmp.sleep(2 ^ attempt)
      end
      assert.same({ false, "timeout" }, { gmp.timeout("5s", gmp.sleep, 60) })
      return gmp.now(), "extra"
    end)
    assert.same({ 4100, "extra" }, { elapsed, extra })
    assert.is_true(gmp.now() >= before and gmp.now() < before + 4100)
  end)

  it("jumps only once other heaps wait too", function()
    check [[
      gmp.test(function()
        local ok, when = gmp.timeout(10, gmp.offload, function()
          local started = os.clock()
          while os.clock() - started < 0.03 do end
          gmp.sleep(4)
          return gmp.now()
        end)
        assert(ok and when == 4 and gmp.now() == 4)
      end)
    ]]
  end)

  it("leaves the timers of the rest of the program alone", function()
    check [[
      local outside = gmp.after(1000)
      assert(gmp.timeout(1000, gmp.test, function() gmp.sleep(5000) end))
      assert(#outside == 0)
    ]]
  end)

  it("waits for goroutines that are about to end, and cancels and names the rest", function()
    check [[
      local finished, cleaned
      gmp.test(function() gmp.go(function() gmp.yield() finished = true end) end)
      assert(finished)
      local ok, why = pcall(gmp.test, function()
        gmp.go(function()
          local _ <close> = gmp.defer(function() gmp.sleep(60) cleaned = true end)
          gmp.chan():recv()
        end)
        gmp.spawn(function() gmp.sleep(60) end)
      end)
      assert(not ok and why:find "2 goroutines were left over", why)
      assert(why:find "%[chan receive.-started at [^\n]*:5" and why:find "%[sleep", why)
      assert(cleaned and gmp.stats().goroutines == 1)
    ]]
  end)

  it("stops a leftover that spins in another heap", function()
    check [[
      local ok, why = pcall(gmp.test, function() gmp.spawn(function() while true do end end) end)
      assert(not ok and why:find "left over", why)
      while gmp.stats().goroutines > 1 do gmp.sleep(0.001) end
    ]]
  end)

  it("stops a leftover whose heap comes back only afterwards, and no later goroutine", function()
    local result = support.run [[ -- It is warned of the stall.
      local pool <close> = gmp.pool { size = 1 }
      local started, leftover = gmp.chan(1), nil
      pcall(gmp.test, function()
        leftover = pool:go(function()
          local pass_gate = require("probe").pass_gate
          started:send(true)
          pass_gate()
          gmp.sleep(3600)
        end)
        started:recv()
      end)
      local later = pool:go(function() gmp.sleep(0.01) return "spared" end)
      require("probe").set_gate(true)
      assert(gmp.canceled(select(2, pcall(leftover.wait, leftover))))
      print(later:wait())
    ]]
    assert.same({ 0, "spared\n" }, { result.status, result.stdout }, result.stderr)
  end)

  local function order(seed)
    return gmp.test(function()
      local log, ch, group = {}, gmp.chan(8), gmp.group()
      for i = 1, 4 do
        ch:send(i)
        group:go(function()
          gmp.sleep(1)
          log[#log + 1] = i .. gmp.select { ch, ch }
        end)
      end
      group:wait()
      return table.concat(log, " ")
    end, { seed = seed })
  end

  it("repeats an order for its seed, and tries others for other seeds", function()
    local seen, count = {}, 0
    for seed = 0, 30 do
      local log = order(seed)
      assert.equal(log, order(seed))
      count = count + (seen[log] and 0 or 1)
      seen[log] = true
    end
    assert.is_true(count > 20)
    assert.matches("^1. 2. 3. 4.$", order(nil))
  end)

  it("keeps gmp.yield's promise under any seed", function()
    for seed = 1, 20 do
      gmp.test(function()
        local ran = 0
        for _ = 1, 5 do
          gmp.go(function()
            ran = ran + 1
          end)
        end
        gmp.yield()
        assert.equal(5, ran)
      end, { seed = seed })
    end
  end)

  it("names the seed of a failing order, and of a deadlock", function()
    local _, why = pcall(gmp.test, function()
      error "wrong order"
    end, { seed = 42 })
    assert.matches("wrong order\ngmp.test failed with seed 42", why, 1, true)
    check [[
      local _, why = pcall(gmp.test, function() gmp.chan():recv() end, { seed = 7 })
      assert(why:find "deadlock" and why:find "seed 7", why)
      assert(not pcall(gmp.test, function() gmp.test(print) end))
      gmp.sleep(0.001)
    ]]
  end)
end)

describe("heap_limit", function()
  it("stops a spawned heap that outgrows it, and no other", function()
    check [[
      gmp.config { heap_limit = 4 << 20 }
      local function grow(count)
        local list = {}
        for i = 1, count do list[i] = { i } end
        return #list
      end
      local ok, why = pcall(gmp.offload, grow, 1e6)
      assert(not ok and why:find "not enough memory", why)
      assert(gmp.offload(grow, 1000) == 1000 and grow(2e5) == 2e5)
      gmp.config { heap_limit = 100 }
      ok, why = pcall(gmp.offload, grow, 1)
      assert(not ok and why:find "not enough memory", why)
      assert(gmp.config { heap_limit = false }.heap_limit == nil)
    ]]
  end)
end)
