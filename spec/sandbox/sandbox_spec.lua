local support = require "spec.support"

--- Runs a snippet in which `box` is a sandbox with these options, and `same` compares lists.
local function check(options, source)
  local prelude = [[local function same(expected, ...)
    local got = table.pack(...)
    for i = 1, math.max(#expected, got.n) do
      if got[i] ~= expected[i] then error(("value %d is %s"):format(i, got[i]), 2) end
    end
  end]]
  local box = (" local box <close> = gmp.sandbox { %s } "):format(options)
  return support.run(prelude:gsub("\n", " ") .. box .. source)
end

local function passes(options, source)
  return support.succeeded(check(options, source))
end

describe("a sandbox", function()
  it("runs text with arguments, and keeps its globals", function()
    passes(
      "globals = { base = 10, list = { 1, 2 } }",
      [[
      same({ true, 13, nil, "x" }, box:run("n = base + ...; return n, nil, 'x'", 3))
      same({ true, 13, 2 }, box:run "return n, #list")
      same({ true }, box:run "")
      assert(n == nil)
      same({ true, 13 }, gmp.offload(function() return box:run "return n" end))
    ]]
    )
  end)

  it("takes source and durations as people write them", function()
    passes(
      "cpu = '1.5 s', memory = 64e6",
      [[
      same({ true, 1 }, box:run "\xEF\xBB\xBFreturn 1\r\n")
      same({ false, "sandbox:2: boom" }, box:run "#!/usr/bin/env lua\nerror 'boom'")
      same({ true }, box:run "#")
    ]]
    )
  end)

  it("returns errors, as text if they are not data", function()
    passes(
      "name = 'mods/a'",
      [[
      same({ false, "mods/a:1: boom" }, box:run "error 'boom'")
      assert(select(2, box:run "return +"):find "^mods/a:1: unexpected symbol")
      assert(select(2, box:run "error { code = 7 }").code == 7)
      same({ pcall(error) }, box:run "error()")
      same({ false, "own" },
        box:run "error(setmetatable({}, { __tostring = function() return 'own' end }))")
      same({ false, "(an error that has no text)" },
        box:run "error(setmetatable({}, { __tostring = error }))")
    ]]
    )
  end)

  it("has goroutines, channels, select and time, and waiting costs no CPU", function()
    passes(
      "cpu = '20ms'",
      [=[
      same({ true, 1, "sent", false, "timeout" }, box:run [[
        local ch = gmp.chan()
        gmp.go(function(v) gmp.sleep(0.05) ch:send(v) end, "sent")
        local index, value = gmp.select { ch, gmp.after(3600) }
        return index, value, gmp.timeout(0.001, ch.recv, ch)
      ]])
    ]=]
    )
  end)

  it("reads durations as text, whatever it has done to its own library", function()
    passes(
      "",
      [[
      same({ true }, box:run "ipairs, string.find, string.lower = nil; gmp.sleep '1 MS'")
      local _, why = box:run "gmp.sleep '5'"
      assert(why:find "sandbox:1: bad argument #1 to 'sleep' .*no unit")
    ]]
    )
  end)

  it("runs several at once, and answers each", function()
    passes(
      "",
      [[
      box:run "ch = gmp.chan()"
      local first = gmp.task(box.run, box, "return ch:recv()")
      same({ true }, box:run "ch:send 'hello'")
      same({ true, "hello" }, first:wait())
    ]]
    )
  end)

  it("serves several heaps at once, and outlives its maker, even with one P", function()
    passes(
      "",
      [[
      gmp.config { procs = 1 }
      local made = gmp.offload(gmp.sandbox, { globals = { n = 0 }, cpu = 3600 })
      gmp.go(box.run, box, "while true do end")
      local group = gmp.group()
      for _ = 1, 4 do
        group:spawn(function() for _ = 1, 50 do assert(made:run "n = n + 1") end end)
      end
      group:wait()
      same({ true, 200 }, made:run "return n")
    ]]
    )
  end)

  it("answers a world's goroutine in a later step, and is no part of that world", function()
    passes(
      "",
      [[
      local world, began, own, outcome = gmp.world { seed = 1 }, gmp.chan(1), nil, nil
      world:go(function()
        own = gmp.sandbox { cpu = 0.01 }
        same({ true, 1 }, own:run "gmp.sleep(0.001) return 1")
        same({ false, "cpu" }, own:run "while true do end")
        outcome = select(2, gmp.timeout(1, own.run, own, "(...):send(1) gmp.sleep(3600)", began))
      end)
      repeat world:step() until began:recv(0.001)
      world:advance(2)
      repeat world:step() until outcome
      assert(outcome == "timeout")
      world:close()
      same({ true, 2 }, own:run "return 2")
    ]]
    )
  end)

  it("cancels a run whose caller is canceled, and nothing else", function()
    passes(
      "cpu = 3600",
      [=[
      local log, events = gmp.chan(), gmp.chan()
      box:run("log, events = ...; gmp.go(function() log:send(events:recv()) end)", log, events)
      for _, work in ipairs { "gmp.chan():recv()", "while true do end" } do
        local source = "local _ <close> = gmp.defer(log.send, log, 'left') log:send 'in' "
        local task = gmp.task(box.run, box, source .. work)
        assert(log:recv() == "in")
        task:cancel()
        assert(log:recv() == "left")
      end
      events:send "alive"
      assert(log:recv() == "alive")
    ]=]
    )
  end)

  it("lets a later run close a coroutine that a halt has killed", function()
    passes(
      "cpu = 0.05",
      [[
      box:run "co = coroutine.create(function() while true do end end)"
      same({ false, "cpu" }, box:run "coroutine.resume(co)")
      same({ true, false, "the sandbox was halted" }, box:run "return coroutine.close(co)")
    ]]
    )
  end)

  it("calls finalizers once each, in Lua's order, and may block in them", function()
    passes(
      "memory = 1 << 20, cpu = 60",
      [=[
      same({ true, "3 2 1" }, box:run [[
        local log = {}
        local class = { __gc = function(t) gmp.yield() log[#log + 1] = t[1] end }
        local kept = {}
        for i = 1, 3 do kept[i] = setmetatable(setmetatable({ i }, class), class) end
        collectgarbage()
        assert(#log == 0 and class.__gc and getmetatable(kept[1]) == class)
        kept = nil
        collectgarbage()
        collectgarbage()
        return table.concat(log, " ")
      ]])
      same({ true }, box:run "for _ = 1, 2e4 do setmetatable({}, { __gc = type }) end")
    ]=]
    )
  end)

  it("warns of its goroutines' errors, in a few short lines, and never raises them", function()
    local result = check(
      "name = 'mod'",
      [=[
      same({ true }, box:run [[
        for _ = 1, 1000 do gmp.go(error, "\27[2J" .. ("x"):rep(1e4)) end
        gmp.yield()
      ]])
      gmp.yield()
    ]=]
    )
    assert.equal(0, result.status)
    assert.matches("gmp: warning: mod has an uncaught error: \\", result.stderr, 1, true)
    assert.not_matches("\27", result.stderr)
    assert.is_true(#result.stderr < 200000)
  end)

  it("says where a goroutine or a finalizer failed, in printable text", function()
    passes(
      "name = 'mod'",
      [=[
      local tracebacks = gmp.chan(4)
      gmp.config { on_error = function(_, traceback) tracebacks:send(traceback) end }
      local function frames(source)
        assert(box:run(source))
        return tracebacks:recv():match "^stack traceback:\n(.*)the sandbox was made at"
      end
      assert(box:run "function fail()\n error { code = 3 } end")
      same({ "\tmod:2: in function 'fail'\n\tmod:3: in function <mod:1>\n" },
        frames "gmp.go(function()\n\n fail() end)")
      same({ "\tmod:2: in function <mod:1>\n\tmod:1: in main chunk\n" },
        frames "setmetatable({}, { __gc = fail }) collectgarbage()")
      assert(not frames([[gmp.go(load("fail()", "=\27[2J"))]]):find "\27")
      assert(box:run "function dive(n) return n == 0 and fail() or 1 + dive(n - 1) end")
      assert(#frames "gmp.go(dive, 1000)" < 1024)
    ]=]
    )
  end)

  it("ends when it is dropped, and at the end of a test", function()
    passes(
      "",
      [[
      local function await_heaps(count)
        while gmp.stats().heaps > count do collectgarbage() gmp.sleep(0.001) end
      end
      gmp.sandbox():run "gmp.go(gmp.sleep, 3600)"
      await_heaps(2)
      gmp.test(function()
        local own <close> = gmp.sandbox()
        same({ true, 3600.0 }, own:run "gmp.sleep(3600) return gmp.now()")
      end)
      local leaked
      local ok, why = pcall(gmp.test, function() leaked = gmp.sandbox() end)
      assert(not ok and why:find "left over" and not pcall(leaked.run, leaked, ""))
    ]]
    )
  end)

  it("takes part in a deadlock, and in dumps", function()
    passes(
      "",
      [[
      local ok, why = pcall(box.run, box, "gmp.chan():recv()")
      assert(not ok and why:find "deadlock" and why:find "sandbox:1", why)
      assert(gmp.dump():find "sandbox")
      same({ true, 1 }, box:run "return 1")
    ]]
    )
  end)

  it("refuses misuse with a clear error", function()
    passes(
      "",
      [[
      local function refused(text, ...)
        local ok, why = pcall(...)
        assert(not ok and why:find(text, 1, true), why)
      end
      refused("unknown option 'memroy'", gmp.sandbox, { memroy = 1 })
      refused("'memory' must be a positive integer", gmp.sandbox, { memory = 0 })
      refused("'cpu' must be positive", gmp.sandbox, { cpu = 0 })
      refused("'memory' must be a positive integer, got 64MB", gmp.sandbox, { memory = "64MB" })
      refused("option 'cpu': invalid duration", gmp.sandbox, { cpu = "soon" })
      refused("_G.print, which it does not have", gmp.sandbox, { globals = { print = print } })
      refused("module os, which it does not have", gmp.sandbox, { globals = { now = os.time } })
      refused("'globals' must be a table", gmp.sandbox, { globals = 1 })
      refused("cannot open a sandbox: not enough memory", gmp.sandbox, { memory = 100 })
      refused("string expected, got function", box.run, box, print)
      refused("cannot send args[2]", box.run, box, "", 1, coroutine.create(print))
      box:close()
      box:close()
      refused("the sandbox is closed", box.run, box, "")
    ]]
    )
  end)
end)

describe("untrusted code", function()
  for part, promise in pairs {
    loops = "is halted in every kind of loop, and the sandbox goes on",
    floods = "is halted in every kind of flood, and the sandbox goes on",
    full = "can free the globals with which it has filled its memory",
    returns = "is halted as usual once a long C call returns",
    unheard = "is reported if it gets stuck while no run waits for it",
    crowd = "is halted between runs once long C calls hold too many threads",
    between = "is bounded between runs, but may serve events for ever",
    close = "is ended by close, whatever it does",
    stuck = "delays nobody in a long C call, of which there are only so many",
  } do
    it(promise, function()
      support.program("sandbox_limits", { args = { part } })
    end)
  end

  it("leaves nothing behind if its long C call returns after lua_close", function()
    local source = [[
      local box = require("gmp").sandbox { cpu = 0.04 }
      assert(select(2, box:run "table.move({}, 1, 12e6, 2) while true do end") == "cpu")
    ]]
    support.succeeded(support.host("reopen", { args = { 1, source } }))
  end)

  it("reaches nothing outside its sandbox, and sends only data out", function()
    support.program "sandbox_isolation"
  end)
end)
