local support = require "spec.support"

describe("gmp.shared", function()
  it("gives every heap one object for a name, and makes it once", function()
    support.check [[
      local made = gmp.atomic()
      local function counter()
        return gmp.shared("hits", function(start)
          made:add()
          gmp.yield()
          return gmp.atomic(start)
        end, 100)
      end
      local done = gmp.waitgroup()
      for i = 1, 8 do
        done:add()
        gmp[i % 2 == 0 and "go" or "spawn"](function() counter():add(); done:done() end)
      end
      done:wait()
      assert(made:load() == 1 and counter():load() == 108)
      assert(gmp.offload(counter) == counter())
      assert(gmp.shared("hits\0", gmp.atomic) ~= counter())
    ]]
  end)

  it("takes a frozen table for an object", function()
    support.check [[
      gmp.offload(gmp.shared, "config", gmp.freeze, { ports = { 80 } })
      local config = gmp.shared("config", error)
      assert(config.ports[1] == 80 and gmp.offload(gmp.shared, "config", error) == config)
    ]]
  end)

  it("keeps an object when the heap that made it has ended", function()
    support.check [[
      gmp.offload(function() gmp.shared("jobs", gmp.chan, 1):send "kept" end)
      collectgarbage()
      assert(gmp.shared("jobs", error):recv() == "kept")
    ]]
  end)

  for how, ending in pairs {
    raises = "gate:send 'raise'",
    exits = "gate:send 'exit'",
    ["is canceled"] = "first:cancel()",
  } do
    it("lets a waiter try when the first maker " .. how, function()
      support.check([[
        local gate, entered = gmp.chan(), gmp.chan()
        local first = gmp.task(pcall, gmp.shared, "n", function()
          entered:send(true)
          if gate:recv() == "exit" then gmp.exit() end
          error "failed"
        end)
        entered:recv()
        local second = gmp.task(gmp.shared, "n", gmp.atomic, 2)
        gmp.yield()
      ]] .. ending .. [[;
        assert(second:wait():load() == 2)
      ]])
    end)
  end

  it("frees the name when the maker's coroutine dies unclosed", function()
    support.check [[
      collectgarbage "stop"
      assert(not coroutine.resume(coroutine.create(gmp.shared), "n", error))
      assert(gmp.offload(function() return gmp.shared("n", gmp.atomic, 3):load() end) == 3)
    ]]
  end)

  it("waits under require, and can be canceled there", function()
    support.check [[
      local gate = gmp.chan()
      gmp.go(gmp.shared, "n", gate.recv, gate)
      gmp.yield()
      package.preload.limits = function() return { gmp.shared("n", error) } end
      assert(select(2, gmp.timeout(0.001, require, "limits")) == "timeout")
      local cell = gmp.atomic()
      gmp.go(gate.send, gate, cell)
      assert(require("limits")[1] == cell)
    ]]
  end)

  it("raises when a maker asks for its own name, but not for another", function()
    support.check [[
      local ok, why = pcall(gmp.shared, "a", gmp.shared, "b", gmp.shared, "a", gmp.atomic)
      assert(not ok and why:find "shared: 'a' is used again", why)
      assert(gmp.shared("a", gmp.shared, "b", gmp.atomic) == gmp.shared("b", error))
    ]]
  end)

  it("refuses a result that is no gmp object, or cannot cross", function()
    support.check [[
      for _, case in ipairs {
        { "returned table", {} }, { "returned nil" }, { "returned number", 1 },
        { "gmp.once", gmp.once() }, { "FILE", io.stdout },
      } do
        local ok, why = pcall(gmp.shared, "thing", function() return case[2] end)
        assert(not ok and why:find(case[1], 1, true) and why:find "thing", why)
      end
      assert(not pcall(gmp.shared, 1, gmp.atomic) and not pcall(gmp.shared, "thing"))
      assert(gmp.shared("thing", gmp.atomic, 4):load() == 4)
    ]]
  end)

  it("lets the state close with a maker and waiters parked", function()
    support.check [[
      local entered = gmp.chan()
      gmp.shared("listener", gmp.net.listen, "tcp", "127.0.0.1:0")
      gmp.spawn(gmp.shared, "n", function() entered:send(true); gmp.sleep "1h" end)
      entered:recv()
      gmp.go(gmp.shared, "n", error)
      gmp.yield()
    ]]
  end)
end)
