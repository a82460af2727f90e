local gmp = require "gmp"
local support = require "spec.support"

-- Each is an expression that returns block(), having called it from an awkward place.
local frames = {
  ["nothing"] = "block()",
  ["pcall"] = "select(2, pcall(block))",
  ["an error handler"] = "select(2, xpcall(error, block))",
  ["table.sort"] = "keep(function(f) table.sort({ 2, 1 }, function() f() end) end, block)",
  ["gsub"] = "tonumber((('x'):gsub('.', block)))",
  ["a reader for load"] = "keep(function(f) load(function() f() end) end, block)",
  ["a metamethod"] = "setmetatable({}, { __index = block }).x",
  ["a metamethod called from C"] = "table.unpack(setmetatable({}, { __index = block }), 1, 1)",
  ["__close"] = "keep(function(f) local _ <close> = setmetatable({}, { __close = f }) end, block)",
  ["an iterator"] = "keep(function(f) for _ in f do break end end, block)",
  ["an lpeg capture"] = "(require('lpeg').P(1) / block):match 'x'",
  ["lpeg.Cmt"] = "require('lpeg').Cmt(1, function() return true, block() end):match 'x'",
  ["a host's callback"] = "require('probe').call(block)",
  ["coroutine.wrap"] = "coroutine.wrap(block)()",
  ["coroutine.resume"] = "select(2, coroutine.resume(coroutine.create(block)))",
  ["coroutines within C frames"] = "coroutine.wrap(require('probe').call)(coroutine.wrap(block))",
  ["require"] = [[keep(function(f)
    package.preload["m" .. gmp.id()] = f
    require("m" .. gmp.id())
  end, block)]],
}

describe("main, sibling and spawned goroutines block under", function()
  for name, expression in pairs(frames) do
    it(name, function()
      support.program("block_under_frame", { args = { expression } })
    end)
  end
end)

describe("the user's coroutine", function()
  it("yields to its resumer, not to the scheduler, between waits", function()
    local ch, got = gmp.chan(), {}
    gmp.go(function()
      local _ <close> = ch
      for n = 1, 3 do
        ch:send(n)
      end
    end)
    gmp.run(function()
      local doubled = coroutine.wrap(function()
        for n in ch:iter() do
          coroutine.yield(n * 2)
        end
      end)
      for n in doubled do
        got[#got + 1] = n
      end
    end)
    assert.same({ 2, 4, 6 }, got)
  end)

  it("may be resumed by one goroutine after another", function()
    local next_id = coroutine.wrap(function()
      while true do
        gmp.yield()
        coroutine.yield(gmp.id())
      end
    end)
    for _ = 1, 3 do
      assert.is_true(gmp.run(function()
        return next_id() == gmp.id()
      end))
    end
  end)

  it("cannot be resumed or closed while a goroutine waits inside it", function()
    local ch, results = gmp.chan(), gmp.chan()
    local waiting = coroutine.create(ch.recv)
    gmp.go(function()
      results:send { coroutine.resume(waiting, ch) }
    end)
    gmp.yield()
    assert.is_false((coroutine.resume(waiting)))
    assert.is_false((pcall(coroutine.close, waiting)))
    ch:send "intact"
    assert.same({ true, "intact" }, results:recv())
  end)
end)

describe("a parked goroutine's coroutine", function()
  it("refuses to be resumed or closed, however it is parked", function()
    support.check [[
      local count, ch, results, coroutines = 500, gmp.chan(), gmp.chan(), {}
      for n = 1, count do
        gmp.go(function()
          coroutines[n] = coroutine.running()
          results:send(ch:recv())
        end)
      end
      gmp.yield()
      for _, parked in ipairs(coroutines) do
        local called, resumed = pcall(coroutine.resume, parked, "forged")
        assert(not (called and resumed))
        local called, closed = pcall(coroutine.close, parked)
        assert(not (called and closed))
      end
      for n = 1, count do
        ch:send(n)
        assert(results:recv() == n)
      end
    ]]
  end)
end)

describe("a finalizer", function()
  it("raises if it would block, and the collector goes on", function()
    support.check [[
      local function try()
        local ch, outcome = gmp.chan(), nil
        setmetatable({}, { __gc = function() outcome = { pcall(ch.recv, ch) } end })
        collectgarbage()
        assert(outcome[1] == false and outcome[2]:find "block", outcome[2])
        assert(collectgarbage "isrunning" and not ch:trysend(1))
      end
      try(); gmp.run(try); gmp.offload(try)
    ]]
  end)

  it("may use channels and start goroutines, in the middle of any other call", function()
    support.check [[
      collectgarbage("incremental", 100, 400)
      if _VERSION ~= "Lua 5.4" then collectgarbage("param", "pause", 100) end
      local count, ch, finalized = 3000, gmp.chan(), gmp.chan(1 << 20)
      local class = { __gc = function()
        finalized:send { 1 }
        gmp.go(finalized.send, finalized, { 1 })
      end }
      gmp.go(function()
        for n = 1, count do
          setmetatable({}, class)
          gmp.select { { ch, { n } }, gmp.chan() }
        end
      end)
      for n = 1, count do assert(ch:recv()[1] == n) end
      gmp.yield()
      collectgarbage()
      for _ = 1, 2 * count do assert(finalized:recv()[1] == 1) end
    ]]
  end)
end)

describe("a callback on the main Lua thread", function()
  it("may block while the main goroutine is parked there", function()
    support.check [[
      local probe = require "probe"
      local wake_main, release, order = gmp.chan(), gmp.chan(), {}
      gmp.go(function()
        local ok, value = probe.call_on_main(function()
          gmp.go(function()
            wake_main:send "main"
            gmp.sleep "2ms"
            release:send "callback"
          end)
          return release:recv()
        end)
        assert(ok, value)
        order[#order + 1] = value
      end)
      local value = wake_main:recv()
      order[#order + 1] = value
      assert(table.concat(order, " ") == "callback main")
    ]]
  end)
end)

describe("a module whose loader blocks", function()
  it("is loaded once for all the goroutines that require it", function()
    support.check [[
      local loads, modules = 0, gmp.chan()
      package.preload.slow = function() loads = loads + 1; gmp.sleep "1ms"; return {} end
      for _ = 1, 3 do
        gmp.go(function() modules:send((require "slow")) end)
      end
      local mine = require "slow"
      for _ = 1, 3 do assert(modules:recv() == mine) end
      assert(loads == 1)
    ]]
  end)

  it("leaves nobody waiting if it fails", function()
    support.check [[
      local errors = gmp.chan()
      package.preload.broken = function() gmp.sleep "1ms"; error "broken loader" end
      for _ = 1, 3 do
        gmp.go(function() errors:send(select(2, pcall(require, "broken"))) end)
      end
      for _ = 1, 3 do assert(errors:recv():find "broken loader") end
    ]]
  end)

  it("raises when two goroutines' loaders require each other", function()
    support.check [[
      local errors = gmp.chan()
      package.preload.left = function() gmp.sleep "1ms"; return require "right" end
      package.preload.right = function() gmp.sleep "1ms"; return require "left" end
      for _, name in ipairs { "left", "right" } do
        gmp.go(function() errors:send(select(2, pcall(require, name))) end)
      end
      assert(errors:recv():find "cycle in require: '%a+' requires '%a+'")
      assert(errors:recv():find "cycle in require: '%a+' requires itself") -- It tried alone.
    ]]
  end)
end)

describe("a goroutine's C stack", function()
  for name, recurse in pairs {
    gsub = "('x'):gsub('.', recurse)",
    lpeg = "lpeg.Cmt(1, recurse):match 'x'",
    coroutines = "coroutine.wrap(recurse)()",
  } do
    it("lasts until Lua's own depth limit under " .. name, function()
      support.check(([[
        local lpeg = require "lpeg"
        local function recurse() gmp.yield(); return (%s) end
        local function try()
          local ok, message = pcall(recurse)
          assert(not ok and message:find "stack overflow", message)
        end
        if %s then try() end
        gmp.run(try); gmp.offload(try)
      ]]):format(recurse, name ~= "lpeg" or not support.windows)) -- lua.exe's stack is too small.
    end)
  end
end)
