local gmp = require "gmp"
local support = require "spec.support"
local check = support.check

local ALL = math.huge -- A budget that cannot run out on a loaded machine.

local function frame(world, seconds)
  world:advance(seconds)
  return world:step(ALL)
end

local function logger()
  local log = {}
  return log, function(entry)
    log[#log + 1] = entry
  end
end

describe("a world", function()
  it("runs its goroutines, and those they start, only in its steps", function()
    local w <close>, log, add = gmp.world(), logger()
    w:go(function(word)
      add(word)
      gmp.go(add, "child")
      gmp.group():go(add, "task")
    end, "parent")
    w:go(add, "second")
    gmp.sleep(0.001)
    gmp.step()
    assert.same({}, log)
    gmp.go(add, "outside")
    assert.equal(math.huge, w:step(ALL))
    assert.same({ "parent", "second", "child", "task" }, log)
    gmp.yield()
    assert.equal("outside", log[5])
  end)

  it("has a clock of its own, from 0, and says when more is due on that", function()
    local a <close>, log, add = gmp.world(), logger()
    local b <close> = gmp.world()
    for _, w in ipairs { a, b } do
      w:go(function()
        add(gmp.now())
        gmp.sleep(2)
        add(gmp.now())
        gmp.sleep_until(5)
        gmp.sleep_until(-1)
        add(gmp.now())
      end)
      assert.equal(2, w:step(ALL))
    end
    assert.same({ 0.5, 2.5, math.huge }, { frame(a, 1.5), frame(a, "1s"), frame(a, 2.5) })
    assert.same({ 0, 0, 2.5, 5 }, log)
    assert.same({ 5, 0 }, { a:now(), b:now() })
    for _, bad in ipairs { -1, 0 / 0, math.huge, "soon" } do
      assert.has_error(function()
        a:advance(bad)
      end)
    end
  end)

  it("resumes gmp.frame and gmp.yield once a step", function()
    local w <close>, log, add = gmp.world(), logger()
    for _, wait in ipairs { gmp.yield, gmp.frame } do
      w:go(function()
        while true do
          add(wait() or "yield")
        end
      end)
    end
    assert.same({ 0, 0, 0 }, { frame(w, 9), frame(w, 0.25), frame(w, 0) })
    assert.same({ "yield", 0.25, "yield", 0 }, log)
  end)

  it("keeps timeouts, timers and tickers on its clock", function()
    local w <close>, log, add = gmp.world(), logger()
    local never = gmp.chan()
    for _, wait in ipairs {
      function()
        assert(gmp.timeout(1, never.recv, never) == false)
      end,
      function()
        assert(select(2, never:recv(2)) == "timeout")
      end,
      function()
        assert(not never:trysend(1, 0) and not gmp.chan():trysend(1, 3))
      end,
      function()
        assert(gmp.select { never, timeout = 4 } == nil)
      end,
      function()
        assert(gmp.after(5):recv() == 5)
      end,
      function()
        local ticker <close> = gmp.ticker(1)
        ticker:reset(3)
        assert(ticker:recv() == 3 and gmp.select { never, ticker } == 2)
      end,
    } do
      w:go(function()
        never = gmp.chan()
        wait()
        add(gmp.now())
      end)
    end
    for _ = 0, 6 do
      w:step(ALL)
      w:advance(1)
    end
    assert.same({ 1, 2, 3, 4, 5, 6 }, log)
  end)

  it("wakes equal sleeps in order, whichever of them are canceled", function()
    for canceled = 0, 63 do
      local w <close>, log, add = gmp.world(), logger()
      local tasks, expected = {}, { {}, {} }
      local function sleep(n, duration)
        tasks[n] = w:task(function()
          gmp.sleep(duration)
          add(n)
        end)
        table.insert(expected[duration], canceled >> (n - 1) & 1 == 0 and n or nil)
      end
      for n, duration in ipairs { 2, 2, 1, 2, 2, 2 } do
        sleep(n, duration)
      end
      w:step(ALL)
      for n, task in ipairs(tasks) do
        if canceled >> (n - 1) & 1 == 1 then
          task:cancel()
        end
      end
      w:step(ALL)
      sleep(7, 2)
      w:step(ALL)
      assert.equal(math.huge, frame(w, 2))
      assert.same(table.move(expected[2], 1, 7, #expected[1] + 1, expected[1]), log)
    end
  end)

  it("counts a rate on its clock, apart from its other users", function()
    local rate = gmp.rate(1)
    assert.is_true(rate:allow())
    for _ = 1, 2 do
      local w <close>, log, add = gmp.world(), logger()
      for _ = 1, 3 do
        w:go(function()
          rate:wait()
          add(gmp.now())
        end)
      end
      for _ = 0, 4 do
        w:step(ALL)
        w:advance(0.5)
      end
      assert.same({ 0, 1, 2 }, log)
    end
  end)

  it("starts all the tasks of a limited group in one step", function()
    local w <close>, log, add = gmp.world(), logger()
    w:go(function()
      local group = gmp.group { limit = 1 }
      for i = 1, 4 do
        group:go(add, i)
      end
      group:wait()
      add "done"
    end)
    w:step(ALL)
    assert.same({ 1, 2, 3, 4, "done" }, log)
  end)

  it("keeps its tasks apart from an outsider's in a group that both use", function()
    check [[
      local w <close>, log = gmp.world(), {}
      local function add(n) log[#log + 1] = n .. (gmp.now() == w:now() and " in" or " out") end
      for _, is_member_first in ipairs { true, false } do
        local group, gate = gmp.group { limit = 1 }, gmp.chan()
        group:go(gate.recv, gate)
        for n = 1, 4 do
          if (n % 2 == 1) == is_member_first then w:go(group.go, group, add, n) w:step(60)
          else group:go(add, n) end
        end
        gate:close()
        repeat gmp.yield() until #log % 4 == 2
        w:step(60)
        group:wait()
      end
      log = table.concat(log, ",")
      assert(log == "2 out,4 out,1 in,3 in,1 out,3 out,2 in,4 in", log)
    ]]
  end)

  it("holds up no errors of a group that was made outside it, and serves its own", function()
    check [[
      local w <close>, errors, gate = gmp.world(), {}, gmp.chan()
      local options = { on_error = function(err) errors[#errors + 1] = err end }
      local group = gmp.group(options)
      w:go(group.spawn, group, gate.recv, gate)
      w:step(60)
      group:spawn(error, "outside", 0)
      gate:close()
      group:wait()
      w:go(function()
        local own = gmp.group(options)
        own:spawn(error, "inside", 0)
        own:wait()
        errors[#errors + 1] = "waited"
      end)
      repeat w:step(60) until #errors == 3
      assert(table.concat(errors, " ") == "outside inside waited")
    ]]
  end)

  it("lasts from task to task in a pool's heap, until the pool closes", function()
    check [[
      local pool, cleaned = gmp.pool { size = 1, init = function() return {} end }, gmp.chan(1)
      pool:run(function()
        local state = gmp.state()
        state.world = gmp.world()
        state.world:go(function()
          local _ <close> = gmp.defer(cleaned.send, cleaned, true)
          while true do state.moved = gmp.frame() end
        end)
        state.world:step(60)
      end)
      for n = 1, 3 do
        gmp.sleep(0.001)
        assert(n == pool:run(function()
          local state = gmp.state()
          state.world:advance(n)
          state.world:step(60)
          return state.moved
        end))
      end
      pool:close()
      assert(cleaned:recv())
    ]]
  end)

  it("lets outsiders wait on its timers, and its goroutines on theirs", function()
    check [[
      gmp.config { clock = "manual" }
      local a, b, outer, timer, log = gmp.world(), gmp.world(), gmp.after(7), nil, {}
      a:go(function() timer = gmp.ticker(2) end)
      a:step(60)
      b:go(function()
        local cases = { timer, outer, gmp.real.after(3600), timeout = 5 }
        for _ = 1, 3 do log[#log + 1] = gmp.select(cases) or 0 end
      end)
      for _, move in ipairs {
        function() a:advance(2) end, function() gmp.advance(7) end, function() b:advance(5) end,
      } do
        b:step(60)
        move()
      end
      b:step(60)
      assert(table.concat(log) == "120", table.concat(log))
      gmp.go(a.advance, a, 2)
      assert(timer:recv() == 4)
      local ok, why = pcall(gmp.offload, type, timer)
      assert(not ok and why:find "gmp.world.ticker stays", why)
    ]]
  end)

  it("talks to goroutines outside it, and in other heaps", function()
    check [[
      local w, requests, answers, sum = gmp.world(), gmp.chan(), gmp.chan(), 0
      local task = w:task(function()
        for n in requests:iter() do answers:send(gmp.offload(function() return 2 * n end)) end
        return "served"
      end)
      gmp.spawn(function() for n = 1, 5 do requests:send(n) end requests:close() end)
      gmp.go(function() for n in answers:iter() do sum = sum + n end end)
      repeat w:step() until gmp.select { task:done(), timeout = 0.001 }
      gmp.yield()
      assert(task:wait() == "served" and sum == 30 and w:now() == 0)
      assert(not pcall(gmp.offload, type, w))
    ]]
  end)

  it(
    "can be stepped by a goroutine, from another world and in another heap, but not by itself",
    function()
      check [[
      local function play()
        local outer <close>, log = gmp.world(), {}
        local inner <close> = gmp.world()
        inner:go(function()
          for _, w in ipairs { inner, outer } do
            assert(select(2, pcall(w.step, w)):find "its own step")
          end
          while true do log[#log + 1] = gmp.frame() end
        end)
        outer:go(function()
          assert(not pcall(gmp.step))
          while true do inner:advance(2 * gmp.frame()) inner:step(60) end
        end)
        for n = 1, 4 do outer:advance(n) outer:step(60) end
        return table.concat(log, " ")
      end
      assert(play() == "6.0 8.0" and gmp.run(play) == "6.0 8.0" and gmp.offload(play) == "6.0 8.0")
    ]]
    end
  )

  it("stops at the budget, or when its stepper is canceled", function()
    check [[
      local w, ran, shared = gmp.world { seed = 1 }, 0, {}
      for _ = 1, 2 do w:go(function() ran = ran + 1 end) end
      assert(w:step(0) == 0 and ran == 1 and w:overruns() == 1)
      assert(w:step(0) == math.huge and ran == 2 and w:overruns() == 1)
      w:go(gmp.preemptible, function() while true do shared.n = 1 end end)
      assert(w:step(0.001) == 0 and w:overruns() == 2)
      gmp.real.timeout(0.001, w.step, w, math.huge)
      w:close()
    ]]
  end)

  it("minds the budget after each slow goroutine, even once quick ones have run", function()
    check [[
      local w <close>, slow = gmp.world(), 0
      for _ = 1, 100 do w:go(os.clock) end
      for _ = 1, 100 do
        w:go(function()
          local began = gmp.real.now()
          slow = slow + 1
          repeat until gmp.real.now() - began > 0.002
        end)
      end
      repeat w:step(0.004, { collect = false }) until slow > 0
      assert(slow <= 4, slow)
      slow = 0
      w:step(0.004)
      assert(slow <= 2, slow)
    ]]
  end)

  it("starts what a finalizer starts outside itself", function()
    local w <close>, ran = gmp.world(), gmp.chan(1)
    w:go(function()
      gmp.sleep(1)
      setmetatable({}, {
        __gc = function()
          gmp.go(function()
            ran:send(gmp.now() ~= w:now())
          end)
        end,
      })
      collectgarbage()
    end)
    w:step(ALL)
    frame(w, 1)
    assert.is_true(ran:recv())
  end)

  it("shows in dumps and deadlock reports", function()
    check [[
      local w = gmp.world()
      w:go(gmp.frame)
      w:step(60)
      local task = w:task(print)
      local ok, why = pcall(task.wait, task)
      assert(not ok and why:find "deadlock" and why:find "%[not started in world 1", why)
      assert(why:find "%[frame in world 1", why)
    ]]
  end)
end)

describe("an error in a world", function()
  it("is raised by a step, one at a time, and the others live on", function()
    local w <close>, log, add = gmp.world(), logger()
    local object = {}
    w:go(error, object)
    w:go(error, "second", 0)
    w:go(add, "alive")
    assert.equal(object, select(2, pcall(w.step, w, ALL)))
    assert.same({ "alive" }, log)
    assert.same({ false, "second" }, { pcall(w.step, w, ALL) })
    assert.equal(math.huge, w:step(ALL))
  end)

  it("goes to on_error at once, in any heap", function()
    check [[
      local function play()
        local log, object = {}, { io.stdout }
        local w <close> = gmp.world {
          on_error = function(err, traceback)
            if err ~= object or not traceback:find "started at" then error("again", 0) end
            log[#log + 1] = "handled"
          end,
        }
        w:go(function() error(object) end)
        w:go(function() log[#log + 1] = "next" error "other" end)
        log[3] = select(2, pcall(w.step, w, 60))
        return table.concat(log, " ")
      end
      assert(play() == "handled next again" and gmp.offload(play) == "handled next again")
    ]]
  end)

  it("is reported if no step raises it", function()
    local result = support.run [[
      local w = gmp.world()
      for n = 1, 40 do w:go(error, "fault " .. n .. ".") end
      print(pcall(w.step, w, 60))
    ]]
    assert.equal("false\tfault 1.\n", result.stdout)
    assert.equal(39, select(2, result.stderr:gsub("fault %d+%.", "")))
  end)
end)

describe("closing a world", function()
  it("cancels its goroutines and sees their clean-up through", function()
    local w, log, add = gmp.world(), logger()
    local outside = gmp.chan()
    for _, clean_up in ipairs {
      function()
        return "plain"
      end,
      function()
        return gmp.run(gmp.frame) > 0 and "frame"
      end,
      function()
        return gmp.sleep(3600) or "slept"
      end,
      function()
        return gmp.sleep(7200) or select(2, gmp.timeout(60, gmp.offload, string.lower, "HEAP"))
      end,
      function()
        return gmp.sleep(9000) or outside:recv()
      end,
    } do
      w:go(function()
        local _ <close> = gmp.defer(function()
          gmp.go(gmp.sleep, math.huge)
          add(clean_up())
        end)
        gmp.frame()
      end)
    end
    local task = w:task(gmp.sleep, 1)
    w:step(ALL)
    w:go(add, "never started")
    local unstarted = w:task(add, "never started")
    local sender = gmp.task(outside.send, outside, "sibling")
    w:close()
    sender:wait()
    assert.same({ "plain", "frame", "slept", "heap", "sibling" }, log)
    assert.is_true(gmp.canceled(select(2, pcall(task.wait, task))))
    assert.is_true(gmp.canceled(select(2, pcall(unstarted.wait, unstarted))))
    w:close()
    assert.equal(math.huge, w:step())
    assert.error_matches(function()
      w:go(print)
    end, "the world is closed")
  end)

  it("raises an error of the clean-up", function()
    local w = gmp.world()
    w:go(function()
      local _ <close> = gmp.defer(error, "untidy", 0)
      gmp.frame()
    end)
    w:step(ALL)
    assert.same({ false, "untidy" }, { pcall(w.close, w) })
  end)

  for name, ending in pairs {
    ["from inside"] = "w:go(w.close, w) w:step(60)",
    ["in a finalizer"] = "setmetatable({}, { __gc = function() w:close() end }) collectgarbage()",
    ["by dropping it"] = "w = nil collectgarbage() collectgarbage()",
    ["in a canceled goroutine"] = "gmp.timeout(0, w.close, w)",
  } do
    it("works " .. name, function()
      check([[
        local w, cleaned = gmp.world(), gmp.chan(1)
        w:go(function()
          local _ <close> = gmp.defer(cleaned.send, cleaned, true)
          local _ <close> = gmp.defer(function() gmp.sleep(60) gmp.real.sleep(0.001) end)
          gmp.sleep(1)
        end)
        w:step(60)
        pcall(function() ]] .. ending .. [[ end)
        assert(cleaned:recv())
        while gmp.stats().goroutines > 1 do gmp.yield() end
      ]])
    end)
  end

  it("happens when nobody is left in its heap to step it, and at the end of a test", function()
    check [[
      local cleaned = gmp.chan(2)
      local function leave_world()
        World = gmp.world()
        World:go(function()
          local _ <close> = gmp.defer(cleaned.send, cleaned, true)
          while true do gmp.yield() end
        end)
        World:step(60)
      end
      gmp.spawn(function(ch)
        local w = gmp.world()
        w:go(function() local _ <close> = gmp.defer(ch.send, ch, true) gmp.sleep(1) return w end)
        w:step(60)
      end, cleaned)
      assert(cleaned:recv())
      local ok, why = pcall(gmp.test, leave_world)
      assert(not ok and why:find "1 goroutine was left over" and cleaned:recv(0), why)
    ]]
  end)

  it("is not needed before the state closes, even in a step", function()
    check [[
      local w, inner = gmp.world(), gmp.world()
      w:go(function() gmp.timeout(1, gmp.real.timeout, 60, gmp.after(5).recv, gmp.after(5)) end)
      w:go(inner.step, inner)
      inner:go(os.exit, 0, true)
      w:step(60)
      error "not reached"
    ]]
  end)
end)

describe("a seeded world", function()
  it("repeats 1,000 random programs in another process, whatever goes on outside", function()
    local count = support.sanitizer and 100 or 1000
    local function histories(noise)
      return support.succeeded(support.execute {
        support.lua,
        "spec/programs/replays.lua",
        support.seed,
        count,
        noise,
      })
    end
    local quiet, distinct = histories "quiet", {}
    assert.equal(quiet, histories "noisy")
    for digest in quiet:gmatch "%x+\n" do
      distinct[digest] = true
    end
    assert.is_true(require("pl.tablex").size(distinct) > 0.95 * count)
  end)

  it("has selects and random numbers that follow from the seed", function()
    local function draws(seed)
      local w <close>, log, add = gmp.world { seed = seed }, logger()
      w:go(function()
        local closed = gmp.chan()
        closed:close()
        for _ = 1, 20 do
          local fraction, die = w:random(), w:random(-2, 3)
          assert(fraction >= 0 and fraction < 1 and die >= -2 and die <= 3 and w:random(1) == 1)
          assert(w:random(0) ~= w:random(0))
          add(gmp.select { closed, closed, closed } .. ":" .. die)
        end
      end)
      w:step(ALL)
      return table.concat(log, " ")
    end
    assert.equal(draws(0), draws(0))
    assert.not_equal(draws(0), draws(1))
    assert.not_equal(draws(), draws())
  end)

  it("stops canceled code at a place that the machine's speed does not decide", function()
    check [[
      gmp.config { slice = 0.0001 }
      local function compute(seconds)
        local started = os.clock()
        while os.clock() - started < seconds do end
      end
      local function history(delay, body)
        local w <close>, count = gmp.world { seed = 1 }, 0
        local task = w:task(function()
          pcall(gmp.frame)
          compute(delay)
          body(function() count = count + 1 end, delay)
        end)
        w:step(math.huge)
        task:cancel()
        for _ = 1, 10 do
          w:step(math.huge)
          compute(delay)
        end
        return count
      end
      for expected, body in ipairs {
        function(count) count() gmp.frame() count() end,
        function(count) while true do gmp.shield(gmp.frame) count() end end,
        function(count, delay) for _ = 1, 3 do gmp.shield(compute, delay / 3) count() end end,
        function(count) gmp.shield(gmp.frame) for _ = 1, 4 do count() end end,
      } do
        assert(history(0, body) == expected and history(0.02, body) == expected, expected)
      end
      assert(history(0, function(count) count() while true do end end) == 1)
    ]]
  end)

  it("is not preempted by slices", function()
    check [[
      gmp.config { slice = 0.0001, preempt = "all" }
      local w, log = gmp.world { seed = 1 }, {}
      w:go(function()
        local started = os.clock()
        while os.clock() - started < 0.03 do end
        log[#log + 1] = "long"
      end)
      w:go(function() log[#log + 1] = "short" end)
      w:step(math.huge)
      assert(log[1] == "long")
    ]]
  end)
end)
