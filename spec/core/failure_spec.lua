local support = require "spec.support"

describe("an error that nobody catches", function()
  for _, start in ipairs { "go", "spawn" } do
    it(("in gmp.%s ends a plain script, with a traceback and its origin"):format(start), function()
      local result = support.run(([[local function explode() error "boom" end
        local function work() explode() end
        gmp.%s(work)
        gmp.sleep "1h"
      ]]):format(start))
      assert.equal(1, result.status)
      assert.matches(":1: boom", result.stderr)
      assert.matches(":1: in upvalue 'explode'", result.stderr)
      assert.matches(":3%f[%D]", result.stderr)
    end)

    it(("in gmp.%s goes to on_error instead, if there is one"):format(start), function()
      support.check(([[
        local reports = gmp.chan(1)
        gmp.config { on_error = function(...) reports:send { ... } end }
        gmp.%s(function() error { code = 7 } end)
        local problem, traceback = table.unpack(reports:recv())
        assert(problem.code == 7 and traceback:find ":3:", traceback)
        gmp.sleep "1ms"
      ]]):format(start))
    end)
  end

  it("can be caught in the main goroutine, which may go on", function()
    local result = support.run [[
      gmp.go(error, "boom")
      print(pcall(gmp.sleep, "1h"))
      print(gmp.run(math.abs, -1))
    ]]
    assert.equal(0, result.status)
    assert.matches("^false\t.*boom.*\n1\n$", result.stdout)
    assert.matches("boom", result.stderr)
  end)

  it("closes the goroutine's <close> variables", function()
    support.check [[
      gmp.config { on_error = function() end }
      local ch = gmp.chan()
      gmp.go(function() local _ <close> = ch; error "boom" end)
      assert(select(2, ch:recv()) == "closed")
    ]]
  end)

  it("is reported whatever its value", function()
    for source, expected in pairs {
      ["error(setmetatable({}, { __tostring = function() return 'described' end }))"] = "described",
      ["error(setmetatable({}, { __tostring = error }))"] = "table",
      ["error(io.stdout)"] = "file",
      ["error()"] = tostring(select(2, pcall(error))),
      ["local function deep() return 1 + deep() end deep()"] = "stack overflow",
    } do
      local result = support.run(("gmp.spawn(function() %s end) gmp.sleep '1h'"):format(source))
      assert.equal(1, result.status)
      assert.matches(expected, result.stderr)
    end
  end)

  it("is not lost when several come at once, or when the script ends first", function()
    local result = support.run [[
      for n = 1, 3 do gmp.go(error, "failure " .. n) end
      pcall(gmp.yield)
    ]]
    for n = 1, 3 do
      assert.matches("failure " .. n, result.stderr)
    end
  end)

  it("is not lost when on_error itself fails", function()
    local result = support.run [[
      gmp.config { on_error = function() error "second" end }
      gmp.go(error, "first")
      pcall(gmp.sleep, "10ms")
    ]]
    assert.matches("first", result.stderr)
    assert.matches("second", result.stderr)
  end)
end)

describe("a deadlock", function()
  it("raises in the main goroutine, listing who waits for what and where", function()
    local result = support.run [[local a, b = gmp.chan(), gmp.chan()
      gmp.go(function() gmp.name "producer"
        a:send(1) end)
      gmp.spawn(function() gmp.name "faraway"
        gmp.select { b, gmp.chan() } end)
      gmp.chan():recv()
    ]]
    assert.equal(1, result.status)
    for part in ("deadlock producer send :3 faraway select :5 :6"):gmatch "%S+" do
      assert.matches(part, result.stderr, 1, true)
    end
  end)

  it("can be caught, and leaves everything usable", function()
    support.check [[
      local ch, idle = gmp.chan(), gmp.chan()
      gmp.spawn(function() ch:send(ch:recv() + 1) end)
      for _ = 1, 2 do
        assert(tostring(select(2, pcall(idle.recv, idle))):find "deadlock")
      end
      assert(not idle:trysend(1))
      ch:send(1)
      assert(ch:recv() == 2)
    ]]
  end)

  it("is noticed once the last timer has fired or the last heap has ended", function()
    for _, start in ipairs { "go", "spawn" } do
      local result = support.run(("gmp.%s(gmp.sleep, '5ms') gmp.chan():recv()"):format(start))
      assert.matches("deadlock", result.stderr)
    end
  end)

  it("is not claimed while a timer, a foreign call or a busy heap may end it", function()
    support.check [[
      local probe, ch = require "probe", gmp.chan()
      gmp.spawn(function()
        gmp.sleep "20ms"
        ch:send(1)
        probe.block(0.05)
        ch:send(2)
        local start = gmp.now()
        repeat until gmp.now() - start > 0.05
        ch:send(3)
      end)
      assert(ch:recv() + ch:recv() + ch:recv() == 6)
    ]]
  end)

  it("is not claimed between one heap's falling asleep and another's waking", function()
    support.check [[
      local ping, pong = gmp.chan(), gmp.chan()
      gmp.spawn(function()
        for n in ping:iter() do gmp.offload(function() pong:send(n) end) end
      end)
      for n = 1, 500 do
        ping:send(n)
        assert(pong:recv() == n)
      end
    ]]
  end)

  it("gets a report of bounded size, however many wait", function()
    local result = support.run [[
      local ch = gmp.chan()
      for _ = 1, 10000 do gmp.go(function() ch:recv() end) end
      ch:recv()
    ]]
    assert.matches("deadlock", result.stderr)
    assert.is_true(#result.stderr < 50000)
  end)
end)

-- Leaves goroutines in every state, in this heap and in others.
local busy = [[
  local probe, ch, started = require "probe", gmp.chan(), gmp.chan()
  local function populate()
    for _ = 1, 100 do gmp.go(ch.recv, ch) end
    gmp.go(probe.call, gmp.sleep, "1h")
    gmp.go(coroutine.wrap(gmp.select), { ch, { gmp.chan(), {} }, gmp.ticker "1h" })
    gmp.chan(1):send { ch }
    gmp.yield()
    gmp.go(math.abs, 1)
  end
  gmp.spawn(function() started:send(true); while true do end end)
  gmp.spawn(function() started:send(true); probe.call(function() while true do end end) end)
  gmp.spawn(function() started:send(true); while true do pcall(gmp.yield) end end)
  gmp.spawn(function() populate(); started:trysend(true, "1h") end)
  for _ = 1, 4 do started:recv() end
  populate()
]]

describe("closing the Lua state", function()
  it("waits for no goroutine, whether parked, spinning or not yet started", function()
    assert.equal("end\n", support.check(busy .. "print 'end'"))
  end)

  it("does not wait for the end of a long slice", function()
    local source = [[
      local gmp = require "gmp"
      gmp.config { slice = "1h" }
      local started = gmp.chan(1)
      gmp.spawn(function() started:send(true); while true do end end)
      started:recv()
    ]]
    support.succeeded(support.host("reopen", { args = { 1, source } }))
  end)

  it("leaves no thread, descriptor or byte behind, time after time", function()
    local source = "local gmp = require 'gmp'\n" .. busy
    support.succeeded(support.host("reopen", { args = { 10, source } }))
  end)

  it("does not wait for a thread that is stuck in a foreign call", function()
    support.check [[
      local started = gmp.chan(1)
      gmp.spawn(function()
        local block = require("probe").block
        started:send(true)
        block(3600)
      end)
      started:recv()
    ]]
  end)

  it("is survived by a foreign call that returns afterwards", function()
    local source = [[
      local gmp = require "gmp"
      local started = gmp.chan(1)
      gmp.spawn(function()
        local block = require("probe").block
        started:send(true)
        block(0.5)
        while true do gmp.yield() end
      end)
      started:recv()
    ]]
    support.succeeded(support.host("reopen", { args = { 1, source } }))
  end)

  it("runs the finalizers of spawned heaps", function()
    local output = support.check [[
      local started = gmp.chan()
      gmp.spawn(function()
        local _ = setmetatable({}, { __gc = function() print "finalized" end })
        started:send(true)
        gmp.sleep "1h"
      end)
      started:recv()
    ]]
    assert.equal("finalized\n", output)
  end)

  it("lets a finalizer that runs after gmp's own call it without harm", function()
    local script <close> = support.temporary [[
      local gmp, ch
      LAST = setmetatable({}, { __gc = function()
        for _, call in ipairs { { ch.recv, ch }, { gmp.go, print }, { gmp.spawn, print },
          { gmp.chan }, { gmp.sleep, 1 }, { gmp.stats }, { gmp.now }, { gmp.yield }, { gmp.id },
          { coroutine.wrap(math.abs), 1 }, { require, "lpeg" } } do
          pcall(table.unpack(call))
        end
        print "unharmed"
      end })
      gmp = require "gmp"
      ch = gmp.chan()
    ]]
    assert.equal("unharmed\n", support.succeeded(support.execute { support.lua, script.path }))
  end)

  it("works from inside a goroutine, by os.exit", function()
    local result = support.run [[
      local _ <close> = setmetatable({}, { __close = function() print "main's variable" end })
      local ch = gmp.chan()
      gmp.spawn(function() ch:recv() end)
      gmp.go(require("probe").call, ch.recv, ch)
      gmp.go(function() gmp.yield(); os.exit(3, true) end)
      ch:recv()
    ]]
    assert.same({ status = 3, stdout = "main's variable\n", stderr = "" }, result)
  end)

  -- A duration in words would load lpeg, which musl refuses once another thread is exiting.
  it("is not needed to exit from a spawned heap", function()
    for _, close in ipairs { "true", "false" } do
      local result = support.run(("gmp.spawn(os.exit, 3, %s) gmp.sleep(3600)"):format(close))
      assert.same({ status = 3, stdout = "", stderr = "" }, result)
    end
  end)
end)

describe("the host's allocator", function()
  local workload = [[
    local gmp = require "gmp"
    gmp.config { on_error = function() end }
    local ch, shared, timer = gmp.chan(), gmp.chan(2), gmp.after(1e-4)
    gmp.go(function()
      local _ <close> = ch
      for n = 1, 3 do ch:send { n } end
    end)
    gmp.spawn(function()
      local _ <close> = shared
      for n = 1, 3 do shared:send { ("x"):rep(100 * n) } end
    end)
    for _ in ch:iter() do gmp.select { shared, timer } end
    gmp.run(gmp.timeout, 1, coroutine.wrap(gmp.yield))
  ]]

  it("may fail at any point, and is entered from the host's thread only", function()
    local result = support.host("starve", { args = { workload } })
    assert.equal(0, result.status, result.stderr)
    assert.is_true(tonumber(result.stdout) > 50)
  end)
end)
