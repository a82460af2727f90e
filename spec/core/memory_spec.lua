-- Memory outside Lua, cycles of shared objects, and handles in finalizers. A parcel in a message
-- tells when that message is freed, so most of these count messages instead of measuring memory.
local support = require "spec.support"

local PRELUDE = 'local parcel = require "parcel"; local MB = 1 << 20; '

local function check(source, options)
  return support.check(PRELUDE .. source, options)
end

local function in_each_mode(name, source)
  for _, mode in ipairs { "incremental", "generational" } do
    it(("%s, in %s mode"):format(name, mode), function()
      check(("collectgarbage %q; "):format(mode) .. source)
    end)
  end
end

describe("bytes outside Lua drive the collector", function()
  in_each_mode(
    "for results that nobody reads",
    [[
      local live, most = {}, 0
      for i = 1, 5e4 do live[i] = { i } end
      local pool <close> = gmp.pool { size = 1, limit = 2 }
      for _ = 1, 150 do
        pool:ready()
        pool:go(function() return parcel.new(1), ("x"):rep(1024):rep(1024) end)
        most = math.max(most, parcel.payloads())
      end
      assert(most < 30, most)
    ]]
  )

  it("for results that arrive while their heap waits", function()
    check [[
      local function submit()
        local pool <close>, start = gmp.pool { size = 1 }, gmp.chan()
        for _ = 1, 40 do
          pool:go(function()
            start:recv()
            return parcel.new(1), ("x"):rep(1024):rep(1024)
          end)
        end
        start:close()
        pool:wait()
        return parcel.payloads()
      end
      assert(submit() < 20)
      collectgarbage()
      assert(gmp.offload(submit) < 20)
    ]]
  end)

  it("for messages in a channel that another heap has dropped", function()
    check [[
      local requests, sent, most = gmp.chan(), gmp.chan(), 0
      gmp.spawn(function()
        for reply in requests:iter() do
          reply:send { parcel.new(1), ("x"):rep(1024):rep(1024) }
          sent:send(true)
        end
      end)
      local replies = {}
      for i = 1, 150 do replies[i] = gmp.chan(1) end
      collectgarbage()
      for _ = 1, 150 do
        requests:send(table.remove(replies))
        sent:recv()
        most = math.max(most, parcel.payloads())
      end
      assert(most < 75, most)
    ]]
  end)

  it("for small messages too", function()
    check [[
      local message, channels, most = { parcel.new(1), ("x"):rep(1000) }, {}, 0
      for i = 1, 200 do channels[i] = gmp.chan(100) end
      gmp.offload(function() end, channels)
      collectgarbage()
      while #channels > 0 do
        local channel = table.remove(channels)
        for _ = 1, 100 do channel:send(message) end
        most = math.max(most, parcel.payloads())
      end
      assert(most < 10000, most)
    ]]
  end)

  in_each_mode(
    "for const tables",
    [[
      local text, most = ("x"):rep(MB), 0
      local pool <close> = gmp.pool { size = 2 }
      for i = 1, 200 do
        local job = gmp.const { id = i, text = text, parcel.new(1) }
        assert(pool:run(function() return job.id end) == i)
        most = math.max(most, parcel.payloads())
      end
      assert(most < 60, most)
    ]]
  )

  it("for the buffers of channels", function()
    check [[
      local channels, most = setmetatable({}, { __mode = "k" }), 0
      collectgarbage()
      for _ = 1, 12 do
        local channel, count = gmp.chan(1 << 16), 0
        for i = 1, 1 << 16 do channel:send(i) end
        channels[channel] = true
        for _ in pairs(channels) do count = count + 1 end
        most = math.max(most, count)
      end
      assert(most < 9, most)
    ]]
  end)

  it("unless the script has stopped it", function()
    check [[
      collectgarbage "stop"
      local pool <close> = gmp.pool { size = 1 }
      for _ = 1, 20 do
        local _ = pool:go(function() return parcel.new(1), ("x"):rep(1024):rep(1024) end)
      end
      pool:wait()
      assert(parcel.payloads() == 20 and not collectgarbage "isrunning")
    ]]
  end)

  it("and are freed at once if nobody can ask for the results again", function()
    check [[
      collectgarbage "stop"
      local pool <close> = gmp.pool { size = 1 }
      assert(parcel.open(gmp.offload(parcel.new, 1)) == 1)
      assert(parcel.open(pool:run(parcel.new, 2)) == 2)
      assert(parcel.open(pool:map(parcel.new, { 3, 4 })[2]) == 4)
      assert(parcel.payloads() == 0)
    ]]
  end)
end)

describe("heap_limit", function()
  for name, case in pairs {
    ["large messages"] = { '("x"):rep(1e5)', 30, 42 },
    ["small messages"] = { '("x"):rep(100)', 2e4, 35e3 },
    ["a channel's buffer"] = { "1", 1 << 16, 1 << 18 },
  } do
    it(("counts %s until they are received"):format(name), function()
      check(([[
        gmp.config { heap_limit = 4 * MB }
        local count, why = gmp.offload(function()
          local channel, value, count = gmp.chan(1 << 30), %s, 0
          gmp.offload(type, channel)
          local spare = ("s"):rep(1 << 14) -- A heap that is full has no room to receive.
          local _, why = pcall(function()
            for _ = 1, 1e6 do channel:send(value); count = count + 1 end
          end)
          spare = nil
          for _ = 1, count // 2 do channel:recv() end
          for _ = 1, count // 4 do channel:send(value) end
          return count, why
        end)
        assert(why == "not enough memory", why)
        assert(count >= %d and count <= %d, count)
      ]]):format(case[1], case[2], case[3]))
    end)
  end

  it("leaves Lua only what the messages do not take", function()
    check [[
      gmp.config { heap_limit = 4 * MB }
      gmp.offload(function(channel)
        local part = ("x"):rep(1024):rep(512)
        for _ = 1, 5 do channel:send(part) end
        assert(select(2, pcall(string.rep, part, 3)) == "not enough memory")
        for _ = 1, 5 do channel:recv() end
        assert(#part:rep(3) == 3 * #part)
      end, gmp.chan(5))
    ]]
  end)

  it("counts results for the heap that asked, not the one that made them", function()
    check [[
      gmp.config { heap_limit = 4 * MB }
      local pool <close> = gmp.pool { size = 1 }
      local function keep(count)
        local tasks = {}
        for i = 1, count do
          tasks[i] = pool:go(function() return ("x"):rep(1024):rep(512) end)
          tasks[i]:wait()
        end
        return #tasks[1]:wait()
      end
      assert(keep(20) == MB // 2 and gmp.offload(keep, 3) == MB // 2)
      assert(select(2, pcall(gmp.offload, keep, 20)):find "not enough memory")
    ]]
  end)

  it("has room again once what filled it is dropped", function()
    check [[
      gmp.config { heap_limit = MB }
      gmp.offload(function()
        local function fill()
          local channel, list = gmp.chan(1000), nil
          gmp.offload(type, channel)
          local part = ("x"):rep(1e4)
          while pcall(channel.send, channel, part) do end
          pcall(function() while true do list = { list } end end)
          for _ = 1, 3 do collectgarbage() end
        end
        pcall(fill)
        while not pcall(string.rep, "x", MB // 3) do collectgarbage() end
      end)
    ]]
  end)

  it("is not used up by garbage", function()
    check [[
      gmp.config { heap_limit = 4 * MB }
      local pool <close> = gmp.pool { size = 1 }
      gmp.offload(function()
        local text = ("x"):rep(1024):rep(256)
        for _ = 1, 100 do
          assert(#pool:go(function() return text end):wait() == #text)
        end
      end)
    ]]
  end)
end)

describe("a cycle of shared objects", function()
  local SHARE = [[
    local function shared(capacity)
      local channel = gmp.chan(capacity or 1)
      gmp.offload(type, channel)
      return channel
    end
    local function await(count)
      while parcel.payloads() > count do collectgarbage(); gmp.sleep(0.001) end
    end
  ]]

  for name, source in pairs {
    ["a channel that holds itself"] = "local a = shared(); a:send { a, parcel.new(1) }",
    ["a ring of channels"] = [[
      local ring = {}
      for i = 1, 5000 do ring[i] = gmp.chan(1) end
      gmp.offload(type, ring)
      for i = 1, 5000 do ring[i]:send { ring[i % 5000 + 1], parcel.new(1) } end
    ]],
    ["a channel that was local when it was filled"] = [[
      local a = gmp.chan(1)
      a:send { a, parcel.new(1) }
      gmp.offload(type, a)
    ]],
    ["a const table"] = [[
      local a = shared(2)
      local settings = gmp.const { a, parcel.new(1) }
      a:send(settings); a:send(settings)
    ]],
    ["a task's results"] = [[
      local a, pool <close> = shared(), gmp.pool { size = 1 }
      local task = pool:go(function() return a, parcel.new(1) end)
      task:wait()
      a:send(task)
    ]],
    ["a task's error"] = [[
      local a, pool <close> = shared(), gmp.pool { size = 1 }
      local task = pool:go(function() error { a, parcel.new(1) } end)
      assert(not pcall(task.wait, task))
      a:send(task)
    ]],
    ["a group's error"] = [[
      local group = gmp.group()
      group:spawn(function() error { group, parcel.new(1) } end)
      assert(not pcall(group.wait, group))
    ]],
    ["an error that a task and its group both hold"] = [[
      local a, group = shared(), gmp.group()
      local task = group:spawn(function() error { a, parcel.new(1) } end)
      assert(not pcall(group.wait, group))
      a:send(task)
    ]],
    ["a pool's init"] = [[
      local a, tag = shared(), parcel.new(1)
      local pool <close> = gmp.pool { size = 1, init = function() return a, tag end }
      a:send(pool)
    ]],
  } do
    it("is freed: " .. name, function()
      check(
        SHARE .. "gmp.run(function() " .. source .. " assert(parcel.payloads() > 0) end); await(0)"
      )
    end)
  end

  it("is kept whole while a handle or a message leads to it", function()
    check(SHARE .. [[
      local entrance = shared()
      gmp.run(function()
        local a, b, lost = shared(), shared(), shared()
        a:send { b, parcel.new(1) }; b:send { a, parcel.new(2) }
        lost:send { lost, a, parcel.new(3) }
        entrance:send(a)
      end)
      await(2)
      local a = entrance:recv()
      local first = a:recv()
      local second = first[1]:recv()
      assert(parcel.open(first[2]) == 1 and parcel.open(second[2]) == 2 and second[1] == a)
      assert(a:trysend(true) and first[1]:trysend(true))
    ]])
  end)

  it("is kept whole while a pool may yet raise the error that leads to it", function()
    check(SHARE .. [[
      local pool <close>, reported = gmp.pool { size = 1 }, gmp.chan(1)
      gmp.config { on_error = function() reported:send(true) end }
      gmp.run(function()
        local a = shared()
        a:send(pool:go(function() error { a } end))
        reported:recv()
      end)
      for _ = 1, 5 do collectgarbage(); pool:run(collectgarbage) end
      local ok, why = pcall(pool.wait, pool)
      assert(not ok and #why[1] == 1)
    ]])
  end)

  it("is kept while other heaps walk round it, holding one channel at a time", function()
    check [[
      local function walk(rounds)
        local function enter()
          local a, b = gmp.chan(1), gmp.chan(1)
          gmp.offload(type, a, b)
          a:send(b); b:send(a)
          return a
        end
        local function step(here)
          local there = assert(here:recv(0))
          here:send(there)
          return there
        end
        local here = enter()
        for _ = 1, rounds do
          here = step(here)
          collectgarbage()
        end
      end
      local pool <close> = gmp.pool { size = 4, limit = 4 }
      pool:map(walk, { 300, 300, 300, 300 })
    ]]
  end)

  it("is freed without being asked", function()
    check [[
      local pool <close>, most = gmp.pool { size = 1 }, 0
      for _ = 1, 200 do
        local channel = gmp.chan(1)
        pool:run(function() channel:send { channel, parcel.new(1), ("x"):rep(1024):rep(1024) } end)
        most = math.max(most, parcel.payloads())
      end
      assert(most < 100, most)
    ]]
  end)
end)

describe("the memory of heaps that have ended", function()
  -- A sanitizer's allocator keeps what is freed.
  if not support.sanitizer then
    it("goes back to the system #linux", function()
      check [[
        local function resident()
          local status <close> = assert(io.open "/proc/self/status")
          return status:read("a"):match "VmRSS:%s*(%d+)" // 1024
        end
        local before, full, finish, kept = resident(), gmp.chan(), gmp.chan(), gmp.chan(100)
        for _ = 1, 100 do
          gmp.spawn(function()
            local list = {}
            for i = 1, 1e4 do list[i] = { i } end
            kept:send(("x"):rep(2000)) -- Outlives the heap, and lies above its memory.
            full:send(true)
            finish:recv()
          end)
        end
        for _ = 1, 100 do full:recv() end
        assert(resident() > before + 60)
        finish:close()
        while resident() > before + 20 do gmp.sleep(0.02) end
      ]]
    end)
  end
end)

describe("a handle that a finalized object owns", function()
  local OWNER = [[
    local function own(make, use)
      local self = setmetatable({}, { __gc = function(self) use(self.handle) end })
      self.handle = make()
    end
  ]]

  in_each_mode("is usable in the finalizer, whichever was made first", OWNER .. [[
    local used = 0
    for _, kind in ipairs {
      { gmp.chan, "close" }, { gmp.mutex, "trylock" }, { gmp.atomic, "load" },
      { gmp.group, "cancel" }, { gmp.pool, "cancel" },
      { function() return gmp.ticker(1) end, "stop" },
      { function() return gmp.task(type, 1) end, "cancel" },
      { function() return gmp.net.listen("tcp", "127.0.0.1:0") end, "close" },
    } do
      local function use(handle) handle[kind[2] ](handle); used = used + 1 end
      own(kind[1], use)
      setmetatable({ (kind[1]()) }, { __gc = function(self) use(self[1]) end })
    end
    gmp.yield()
    collectgarbage()
    assert(used == 16, used)
  ]])

  in_each_mode("is released afterwards", OWNER .. [[
    local length
    collectgarbage "stop"
    own(function()
      local channel = gmp.chan(1)
      gmp.offload(type, channel)
      channel:send(parcel.new(1))
      return channel
    end, function(channel) length = #channel end)
    collectgarbage()
    assert(length == 1)
    while parcel.payloads() > 0 do collectgarbage() end
  ]])

  it("stays usable if the finalizer keeps it", function()
    check(OWNER .. [[
      local kept = gmp.chan(1)
      kept:send "still here"
      for _ = 1, 3 do
        own(function() return kept end, function(channel) kept = channel end)
        kept = nil
        collectgarbage(); collectgarbage()
      end
      assert(kept:recv() == "still here")
    ]])
  end)

  it("is usable when its heap closes", function()
    local output = check [[
      local function leave(report)
        _G.owner = setmetatable({}, { __gc = function(self)
          self.channel:send "closing"
          report(self.channel:recv(0))
        end })
        _G.owner.channel = gmp.chan(1)
      end
      local reports = gmp.chan(1)
      gmp.spawn(leave, function(text) reports:send(text) end)
      print(reports:recv())
      leave(print)
    ]]
    assert.equal("closing\nclosing\n", output)
  end)
end)

describe("a handle", function()
  it("is released, and each collection ends, though earlier ones had no memory", function()
    support.check [[
      local famine, parcel = require "famine", require "parcel"
      for _, mode in ipairs { "incremental", "generational" } do
        collectgarbage(mode)
        for _ = 1, 5 do
          gmp.offload(function(c) c:send(parcel.new(1)) end, gmp.chan(1))
          famine.after(0, collectgarbage)
        end
        repeat collectgarbage(); gmp.yield() until parcel.payloads() == 0
      end
    ]]
  end)

  it("is released though Lua once had no C stack left to call a finalizer", function()
    check [[
      local function descend() collectgarbage(); pcall(descend) end
      local pool = gmp.pool { size = 1 }
      descend()
      pool:go(parcel.new, 1):wait()
      while parcel.payloads() > 0 do collectgarbage(); gmp.yield() end
    ]]
  end)
end)
