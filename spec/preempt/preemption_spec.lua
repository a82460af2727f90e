-- Most of these would hang, and so time out, if the slice did not end.
local support = require "spec.support"

local ONE_P = { env = { GMPMAXPROCS = 1 } }

local function check(source)
  return support.check(source, ONE_P)
end

local spinners = {
  ["a bare loop"] = "while true do end",
  ["endless tail calls"] = "local function f() return f() end f()",
  ["endless recursion"] = "local function f(n) if n > 0 then f(n - 1) f(n - 1) end end f(100)",
  ["a loop in a coroutine"] = "coroutine.wrap(function() while true do end end)()",
  ["a loop of resumes"] = [[
    local co = coroutine.create(function() while true do coroutine.yield() end end)
    while true do coroutine.resume(co) end]],
  ["a loop under pcall"] = "while true do pcall(function() while true do end end) end",
}

local under_c_frames = {
  ["a message handler"] = "xpcall(error, function() while true do end end) gmp.sleep(1)",
  ["a comparator"] = "table.sort({ 1, 2, 3 }, function() while true do end end)",
  ["a host's callback"] = [[
    error(select(2, require("probe").call_on_main(function() while true do end end)))]],
}

local function each(lists, describe_one)
  for _, list in ipairs(lists) do
    for name, body in pairs(list) do
      describe_one(name, ("local function spin() %s end\n"):format(body))
    end
  end
end

describe("between heaps on one P", function()
  each({ spinners, under_c_frames }, function(name, spin)
    it("shares it with " .. name, function()
      check(spin .. [[
        local started = gmp.chan()
        for _ = 1, 2 do gmp.spawn(function() started:send(true) spin() end) end
        started:recv() started:recv()
        assert(gmp.offload(function() for _ = 1, 3 do gmp.sleep(0.001) end return 1 end) == 1)
        local stats = gmp.stats() -- On a busy machine, sysmon may take the P before a tick comes.
        assert(stats.preemptions + stats.handoffs >= 2)
      ]])
    end)
  end)

  it("lets a timer wait for about one slice of each spinner", function()
    check [[
      for _ = 1, 3 do gmp.spawn(function() while true do end end) end
      local slices = gmp.offload(function()
        local before = gmp.stats().preemptions
        for _ = 1, 5 do gmp.sleep(1e-6) end
        return gmp.stats().preemptions - before
      end)
      assert(slices <= 5 * 4, slices)
    ]]
  end)

  it("keeps a heap on its thread under a C frame", function()
    support.check [[
      gmp.config { procs = 2, slice = 0.001 }
      for _ = 1, 3 do gmp.spawn(function() while true do end end) end
      assert(gmp.offload(function()
        local probe = require "probe"
        return probe.call(function()
          local thread, goal = probe.thread_id(), gmp.stats().preemptions + 30
          while gmp.stats().preemptions < goal do assert(probe.thread_id() == thread) end
          return true
        end)
      end))
    ]]
  end)

  it("does not let a pair that wake each other starve a third", function()
    check [[
      local ping, pong = gmp.chan(), gmp.chan()
      gmp.spawn(function() while true do ping:send(1) pong:recv() end end)
      gmp.spawn(function() while true do pong:send(ping:recv()) end end)
      for _ = 1, 3 do gmp.offload(function() gmp.sleep(0.001) end) end
    ]]
  end)
end)

describe("between siblings", function()
  each({ spinners }, function(name, spin)
    it("preempts a private goroutine in " .. name, function()
      check(spin .. [[
        gmp.go(spin)
        assert(gmp.run(function() gmp.sleep(0.001) return true end))
        assert(gmp.stats().preemptions > 0)
      ]])
    end)
  end)

  it("survives slices that end while a hook is being moved between coroutines", function()
    check [[
      gmp.config { slice = "100us" }
      for _ = 1, 30 do
        local _ <close> = gmp.task(gmp.preemptible, function()
          local step = coroutine.wrap(function() while true do coroutine.yield() end end)
          while true do step() end
        end)
        gmp.sleep "1ms"
      end
    ]]
  end)

  it("lets a loop that only tests a variable see it change", function()
    for _, loop in ipairs {
      "while not done do end",
      "repeat until done",
      "while done ~= true and not other do end",
      "while true do if other == 1 then break end end",
    } do
      check(([[
        local done, shared, ended = false, {}, gmp.chan()
        gmp.go(function() shared.busy = true; %s ended:send(true) end)
        gmp.yield()
        done, other = true, 1
        assert(ended:recv())
      ]]):format(loop))
    end
  end)

  it("judges a goroutine by its own function, even after a tail call", function()
    check [[
      local shared = { n = 0 }
      local function work(t, stop) while os.clock() < stop do t.n = t.n + 1 end t.n = 0 end
      gmp.go(function() return work(shared, os.clock() + 0.06) end)
      gmp.yield()
      assert(shared.n == 0)
    ]]
  end)

  it("gives those that share data what plain coroutines would", function()
    support.program("siblings_share_data", ONE_P)
  end)

  it("preempts on request, and keeps a statement without calls whole", function()
    for _, start in ipairs {
      "group:go(gmp.preemptible, count)",
      "gmp.config { preempt = 'all' } group:go(count)",
    } do
      check([[
        gmp.config { slice = 0.001 }
        local t, expected, group = { n = 0 }, 0, gmp.group()
        local function count()
          while gmp.stats().preemptions < 25 do
            for _ = 1, 10000 do
              t.n = t.n +
                (t.one or 1)
            end
            expected = expected + 10000
          end
        end
        for _ = 1, 3 do ]] .. start .. [[ end
        group:wait()
        assert(t.n == expected)
      ]])
    end
  end)

  it("preempts the main goroutine only inside gmp.preemptible", function()
    check [[
      gmp.config { preempt = "all", slice = 0.001 }
      local state = {}
      gmp.go(function() state.ran = true end)
      local stop = os.clock() + 0.03
      while os.clock() < stop do end
      assert(not state.ran)
      local a, b = gmp.preemptible(function(x) while not state.ran do end return x, 2 end, 1)
      assert(a == 1 and b == 2)
      assert(select(2, pcall(gmp.preemptible, error, state)) == state)
    ]]
  end)

  it("does not preempt under a C frame", function()
    check [[
      gmp.config { preempt = "all", slice = 0.001 }
      local inside
      gmp.go(string.gsub, "x", ".", function()
        inside = true
        local stop = os.clock() + 0.04
        coroutine.wrap(function() while os.clock() < stop do end end)()
        inside = false
      end)
      gmp.yield()
      assert(inside == false)
    ]]
  end)

  it("reports, once, the goroutine that holds the others up", function()
    for _, start in ipairs { "gmp.go(hog) gmp.yield()", "gmp.go(type, 1) hog()" } do
      local out = check([[
        local reports = {}
        gmp.config { on_error = function(err, trace) reports[#reports + 1] = err .. trace end }
        local function hog()
          while #reports == 0 do end
          local stop = os.clock() + 0.05
          while os.clock() < stop do end
        end
        ]] .. start .. [[

        assert(#reports == 1)
        print(reports[1])
      ]])
      assert.matches(":4: in ", out)
      assert.matches("gmp.preemptible", out, 1, true)
    end
  end)
end)

describe("cancellation", function()
  each({ spinners, under_c_frames }, function(name, spin)
    it("stops " .. name, function()
      check(spin .. [[
        assert(gmp.timeout(0.001, spin) == false)
        assert(gmp.run(gmp.timeout, 0.001, spin) == false)
        assert(gmp.timeout(0.001, gmp.offload, spin) == false)
        while gmp.stats().heaps > 1 do gmp.sleep(0.001) end
        assert(gmp.timeout(0.001, spin) == false, "hooks still work")
      ]])
    end)
  end)

  it("stops a loop that ignores it at a blocking call, and one of bare yields", function()
    check [[
      local ch = gmp.chan()
      assert(not gmp.timeout(0.001, function() while true do pcall(ch.recv, ch) end end))
      assert(not gmp.run(gmp.timeout, 0.001, function() while true do coroutine.yield() end end))
    ]]
  end)

  it("lets a stopped loop clean up", function()
    check [[
      local caught, closed
      gmp.timeout(0.001, function()
        local _ <close> = gmp.defer(function() gmp.sleep(0.001) closed = true end)
        caught = gmp.canceled(select(2, pcall(function() while true do end end)))
        while true do pcall(function() while true do end end) end
      end)
      assert(caught and closed)
    ]]
  end)
end)

describe("a light heap", function()
  it("does not wait for a slice to end while every P computes", function()
    support.program("light_heaps", ONE_P)
  end)
end)

describe("a heap in a blocking call", function()
  it("loses its P, and the extra threads are reused and then retired", function()
    support.program("blocked_heaps", ONE_P)
  end)

  it("waits for a thread once max_threads is reached", function()
    check [[
      gmp.config { max_threads = 3 }
      local group = gmp.group()
      for _ = 1, 8 do
        group:spawn(function() require("probe").block(0.02) assert(gmp.stats().threads <= 3) end)
      end
      group:wait()
    ]]
  end)

  it("is not signaled while it waits", function()
    check [[
      gmp.config { slice = 0.01 }
      local function work()
        local block, cut_short, stop = require("probe").block, 0, os.clock() + 0.05
        while os.clock() < stop do end
        for _ = 1, 10 do cut_short = cut_short + (block(0.04) and 0 or 1) end
        assert(cut_short <= 2, cut_short) -- For ticks that were due as a wait began.
      end
      local group = gmp.group()
      gmp.spawn(function() while true do end end)
      group:spawn(work) group:go(work)
      group:wait()
    ]]
  end)

  it("is preempted again after a long one", function()
    check [[
      local block = require("probe").block
      local function wait_and_spin() block(0.6) while true do end end
      assert(select(2, gmp.timeout(0.7, wait_and_spin)) == "timeout")
      block(0.6)
      gmp.go(gmp.preemptible, function() while true do end end)
      gmp.sleep(0.01)
    ]]
  end)

  it("gets no EINTR", function()
    if support.portable_layer then
      return pending "without a timer on its CPU clock, a tick can meet a call as that begins"
    end
    check [[
      gmp.config { slice = 0.001 }
      local function work()
        for _ = 1, 300 do
          for _ = 1, 30000 do end
          assert(require("probe").block(0.0001), "EINTR")
        end
      end
      local group = gmp.group()
      group:spawn(work) group:spawn(work) group:go(work)
      group:wait()
    ]]
  end)

  it("passes no blocked signal on to a child process #linux", function()
    check [[
      local function mask() return io.popen("grep SigBlk /proc/self/status"):read "a" end
      local own = mask()
      assert(own:find "SigBlk" and gmp.offload(mask) == own)
    ]]
  end)
end)

describe("gmp.lock_thread", function()
  it("keeps a heap on one thread, and other heaps off it", function()
    support.check [[
      gmp.config { procs = 2 }
      local ask, answer = gmp.chan(), gmp.chan()
      local probe = require "probe"
      gmp.spawn(function()
        gmp.lock_thread()
        for _ in ask:iter() do gmp.sleep(1e-4) answer:send(probe.thread_id()) end
      end)
      local thread
      for _ = 1, 50 do
        ask:send(true)
        local now = answer:recv()
        thread = thread or now
        assert(now == thread and gmp.offload(probe.thread_id) ~= thread)
      end
      local ok, why = pcall(answer.recv, answer)
      assert(not ok and why:find "deadlock", why)
    ]]
  end)

  it("is refused when it would take the last thread", function()
    check [[
      gmp.config { max_threads = 1 }
      local ok, why = pcall(gmp.offload, gmp.lock_thread)
      assert(not ok and why:find "max_threads", why)
    ]]
  end)
end)

describe("a line hook", function()
  it("sees every line in goroutines, through preemption, and stays set", function()
    check [[
      gmp.config { slice = 0.001 }
      local hits = 0
      local function hook(_, line) if line == 6 then hits = hits + 1 end end
      local function loop(rounds)
        while gmp.stats().preemptions < 5 do
          rounds = rounds + 1
        end
        assert(debug.gethook() == hook)
        return rounds
      end
      debug.sethook(hook, "l")
      local a, b = gmp.task(gmp.preemptible, loop, 0), gmp.task(gmp.preemptible, loop, 0)
      local rounds = a:wait() + b:wait()
      debug.sethook()
      assert(rounds > 0 and hits == rounds, hits .. " of " .. rounds)
      gmp.run(function() assert(debug.gethook() ~= hook) end)
    ]]
  end)
end)
