local idle = require "spec.support.idle"
local support = require "spec.support"

describe("the scheduler", function()
  it("lets an idle P steal the heaps that a busy one has started", function()
    -- With slices this long the parent keeps its P, so only a thief can run the children.
    support.check [[
      gmp.config { procs = 2, slice = "1h" }
      local probe = require "probe"
      local parent, children = gmp.offload(function()
        local threads, list = gmp.chan(8), {}
        for _ = 1, 8 do
          gmp.spawn(function() threads:send(probe.thread_id()) end)
        end
        while #threads < 8 do end
        for n = 1, 8 do list[n] = threads:recv() end
        return probe.thread_id(), list
      end)
      for _, child in ipairs(children) do
        assert(child ~= parent and child ~= probe.thread_id())
      end
      -- The parent does lose its P, and the children with it, if it blocks while a thread starts.
      local stats = gmp.stats()
      assert(stats.steals > 0 or stats.handoffs > 0, stats.handoffs)
    ]]
  end)

  it("moves what overflows a P's ring to the global queue, and still runs it all", function()
    support.check [[
      gmp.config { procs = 1, slice = "1h" }
      local count, results = 600, gmp.chan()
      local stats = gmp.offload(function()
        for n = 1, count do gmp.spawn(function() results:send(n) end) end
        return gmp.stats()
      end)
      assert(stats.overflows > 0)
      local sum = 0
      for _ = 1, count do sum = sum + results:recv() end
      assert(sum == count * (count + 1) // 2)
    ]]
  end)

  for _, where in ipairs { "in Lua", "under a C frame" } do
    it("resumes a goroutine that parked " .. where .. " on another thread", function()
      support.program("changes_thread", { args = { where } })
    end)
  end

  it("keeps the main heap on the host's thread", function()
    support.check [[
      local probe, ch = require "probe", gmp.chan()
      local host = probe.thread_id()
      gmp.spawn(function() for n = 1, 200 do ch:send(n) end end)
      for _ = 1, 100 do
        ch:recv()
        assert(probe.thread_id() == host)
        assert(gmp.run(function() ch:recv(); return probe.thread_id() end) == host)
      end
    ]]
  end)

  it("reuses its threads", function()
    support.check [[
      gmp.config { procs = 2, slice = "1h" }
      local probe, seen, count = require "probe", {}, 0
      for _ = 1, 300 do
        local thread = gmp.offload(probe.thread_id)
        count, seen[thread] = count + (seen[thread] and 0 or 1), true
      end
      assert(count <= 4, count .. " threads")
    ]]
  end)

  it("lets no pair that wake each other starve a third, in a heap or on a P", function()
    support.check [[
      gmp.config { procs = 1 }
      for _, start in ipairs { gmp.go, gmp.spawn } do
        local ping, pong, done = gmp.chan(), gmp.chan(), gmp.chan()
        start(function() for n in ping:iter() do pong:send(n) end end)
        start(function()
          start(function() gmp.sleep "1ms"; done:close() end)
          while true do ping:send(1); pong:recv() end
        end)
        done:recv()
      end
    ]]
  end)

  it("lets no endless family of new goroutines starve an older one", function()
    support.check [[
      local done = gmp.chan()
      local function breed() gmp.go(breed) end
      gmp.go(breed)
      gmp.go(done.close, done)
      done:recv()
    ]]
  end)

  it("serves the sockets and timers of many heaps, and then sees a deadlock", function()
    support.program "many_pollers"
  end)

  it("serves every poller when there are too few threads to sleep in each", function()
    support.program("many_pollers", { env = { ONE_THREAD = "1" } })
  end)

  it("watches the sockets of a heap that stays busy", function()
    -- The heap's own next poll is a thousand of these sleeps away.
    support.check [[
      gmp.config { procs = 2 }
      gmp.offload(function()
        local probe = require "probe"
        local listener = assert(gmp.net.listen("tcp", "127.0.0.1:0"))
        local near, far = assert(gmp.net.dial("tcp", listener:addr())), assert(listener:accept())
        local line
        gmp.go(function() line = far:read "l" end)
        gmp.yield()
        local since = os.clock()
        repeat until os.clock() - since > 0.2
        assert(near:write "busy\n")
        gmp.go(function() repeat gmp.yield() until line end)
        repeat
          probe.block(0.2)
          gmp.yield()
        until line
      end)
    ]]
  end)

  it("makes no wake-ups when idle #linux", function()
    local work = [[
      local ch = gmp.chan()
      for _ = 1, 3 do
        gmp.spawn(function() gmp.net.listen("tcp", "127.0.0.1:0"):accept() end)
      end
      gmp.spawn(function() ch:recv() end)
      gmp.offload(gmp.sleep, "1ms")]]
    assert.matches(" gmp", idle.check(work, "gmp"))
  end)
end)
