local signal = require "gmp.signal"
local support = require "spec.support"

-- On Windows, Ctrl-Break and Ctrl-C stand in for the two signals that have no meaning.
local on_posix = [[local host, ONE, TWO = require "host_signals", "USR1", "USR2"; ]]
local on_windows = [[local calls, ONE, TWO = require "system_calls", "QUIT", "INT"
  local host = { handle = calls.count_breaks }
  function host.raise(name) return calls.console_event(name == ONE and "BREAK" or "C", true) end ]]

-- `send_soon` has the signal come from outside, while the script waits.
local prelude = (support.windows and on_windows or on_posix)
  .. [[
  local signal, pid = gmp.signal, gmp.process.pid()
  local function send_soon(name, seconds)
    if calls then return calls.ctrl_c_after(seconds) end
    os.execute(("(sleep %s; kill -%s %d) &"):format(seconds, name, pid))
  end ]]

local function check(source)
  return support.check(prelude .. source)
end

describe("one Ctrl-C", function()
  local cases = {
    ["a sibling that then ends"] = "gmp.go(press); wait()",
    ["a sibling that starts another"] = "gmp.go(function() press(); gmp.task(wait) end); wait()",
    ["siblings that keep waking each other"] = [[local ch = gmp.chan()
      gmp.go(function() while true do ch:recv() end end)
      gmp.go(function() press(); while true do ch:send(1) end end)
      wait()]],
    ["a sibling's loop on shared data"] = "gmp.go(spin); wait()",
    ["a sibling's loop that catches errors"] = [[
      gmp.go(function() press(); while true do pcall(count) end end); wait()]],
    ["a sibling's loop under a C frame"] = "gmp.go(require('probe').call, spin); wait()",
    ["a sibling's loop in a coroutine"] = "gmp.go(coroutine.wrap(spin)); wait()",
    ["a sibling's loop after a yield"] = "gmp.go(spin); gmp.yield()",
    ["a sibling's loop during a step"] = "gmp.go(spin); gmp.step()",
    ["a task's loop, which a group then cancels"] = [[
      local group <close> = gmp.group(); group:go(spin); group:wait()]],
    ["the main goroutine's preemptible loop"] = "gmp.preemptible(spin)",
    ["another heap's loop"] = "gmp.spawn(function() press(); while true do end end); wait()",
    ["a sibling, while the main goroutine waits in a coroutine"] = [[
      gmp.go(spin); coroutine.wrap(wait)()]],
  }
  local helpers = [[
    local function wait() gmp.sleep "1h" end
    local function count() TOTAL = (TOTAL or 0) + 1 end
    local function spin() press(); while true do count() end end
  ]]

  local by_signal = [[local function press() gmp.signal.send(gmp.process.pid(), "INT") end ]]
  local by_console =
    [[local function press() require("system_calls").console_event("C", true) end ]]

  for name, source in pairs(cases) do
    for how, press in pairs { [""] = by_signal, [", from the console #windows"] = by_console } do
      it("interrupts the interpreter, once, in " .. name .. how, function()
        local output =
          support.check(press .. helpers .. "print(pcall(function() " .. source .. " end))")
        assert.matches("^false\t[^\n]*interrupted!\n$", output)
      end)
    end
  end

  it("ends a sleep, whenever it comes", function()
    local busy_heaps = "for _ = 1, 3 do gmp.spawn(function() while true do end end) end"
    for _, delay in ipairs { 0, 0.05, 0.35 } do
      for _, threads in ipairs { "", "gmp.offload(type, 1)", busy_heaps } do
        local result = support.run(prelude .. ([[%s
          send_soon("INT", %s)
          gmp.sleep "1h"]]):format(threads, delay + 0.05))
        assert.matches("interrupted!", result.stderr)
      end
    end
  end)

  if support.portable_layer then
    it("ends a long sleep, if it comes while the relay is starting for that #linux", function()
      local source = [[require "interrupted_pipe"; gmp.sleep "1h"]]
      local result = support.run(source, { env = support.preloading "interrupted_pipe" })
      assert.matches("interrupted!", result.stderr)
    end)
  end

  it("ends a script that does not catch it", function()
    local result = support.run(by_signal .. helpers .. "gmp.go(spin); wait()")
    assert.equal(1, result.status)
    assert.matches("interrupted!.*in upvalue 'wait'", (result.stderr:gsub("local", "upvalue")))
  end)

  it("gives nothing two owners, at whichever call or return it strikes", function()
    support.program "interrupted_starts"
  end)

  it("disturbs nobody if the host's hook raises nothing", function()
    support.check [[
      local main, done = coroutine.running(), gmp.chan(1)
      gmp.go(function()
        debug.sethook(main, function() debug.sethook(); done:send(true) end, "cr", 1)
        gmp.sleep "1h"
      end)
      assert(done:recv())
    ]]
  end)
end)

describe("gmp.signal", function()
  it("delivers names to every channel that wants them", function()
    check [[
      local both, one = signal.notify("INT", "TERM"), signal.notify "TERM"
      assert(signal.send(pid, "INT") and both:recv() == "INT")
      assert(signal.send(pid, "TERM"))
      assert(select(2, gmp.select { gmp.chan(), both }) == "TERM")
      assert(one:recv() == "TERM" and #one == 0)
    ]]
  end)

  it("takes names as people type them, and numbers", function()
    check [[
      for _, name in ipairs { "SIGTERM", "term", " SigTerm\r\n", 15, "15" } do
        local signals <close> = signal.notify(name)
        signal.send(pid, name)
        assert(signals:recv() == "TERM")
      end
    ]]
  end)

  it("refuses what cannot be caught, and says why", function()
    local absent = support.windows and "does not exist on Windows"
    for name, why in pairs {
      KILL = "cannot be caught",
      SEGV = absent or "reports a fault",
      URG = absent or "ends slices",
      USR1 = absent or nil,
      TREM = "unknown signal 'TREM'",
      [0] = "unknown signal '0'",
      [32] = absent and "unknown signal '32'" or "is reserved",
    } do
      assert.error_matches(function()
        signal.notify("TERM", name)
      end, why)
    end
    assert.error_matches(signal.notify, "a signal's name expected")
    assert.error_matches(function()
      signal.send(1 << 40, "CONT")
    end, "a process's number expected")
  end)

  it("is no deadlock to wait for, until it is stopped", function()
    check [[
      local signals = signal.notify(TWO)
      send_soon(TWO, 0.05)
      assert(signals:recv() == TWO)
      assert(signals:stop() and not signals:stop())
      assert(select(2, pcall(signals.recv, signals)):find "deadlock")
    ]]
  end)

  it("lets the clock of gmp.test jump", function()
    check [[
      gmp.test(function()
        local signals <close> = signal.notify(TWO)
        assert(gmp.select { signals, gmp.after "1h" } == 2)
        send_soon(TWO, 0.05)
        gmp.offload(function() signals:recv(); gmp.sleep "1h" end)
        assert(gmp.now() == 7200)
      end)
    ]]
  end)

  it("brings the earlier handler back when the last channel stops", function()
    check [[
      host.handle(ONE, "count")
      local first, second = signal.notify(ONE), signal.notify(ONE)
      first:stop()
      assert(host.raise(ONE) == 0 and second:recv() == ONE and #first == 0)
      second:stop()
      assert(host.raise(ONE) == 1 and #second == 0)
    ]]
    local result =
      support.run(prelude .. [[signal.notify(ONE):stop(); host.raise(ONE); print "alive"]])
    assert.equal("", result.stdout .. result.stderr)
    assert(support.windows or result.status == 128 + 10) -- Wine's status is not that of Windows.
  end)

  it("shares a signal with gmp.dump_on, whichever starts or stops first", function()
    local result = support.run(prelude .. [[
      local dumps = 0
      local function await_dump()
        dumps = dumps + 1
        repeat gmp.sleep(0.005)
        until select(2, io.lines(os.getenv "GMP_STDERR", "a")():gsub("gmp: dump", "")) == dumps
      end
      host.handle(ONE, "count")
      for round = 0, 3 do
        if round & 1 == 0 then gmp.dump_on(ONE) end
        local signals = signal.notify(ONE)
        if round & 1 == 1 then gmp.dump_on(ONE) end
        assert(host.raise(ONE) == round and signals:recv() == ONE)
        await_dump()
        if round & 2 == 0 then signals:stop() else gmp.dump_on(false) end
        assert(host.raise(ONE) == round)
        if round & 2 == 0 then await_dump() else assert(signals:recv() == ONE) end
        signals:stop()
        gmp.dump_on(false)
        assert(host.raise(ONE) == round + 1)
      end
    ]])
    assert.equal(0, result.status, result.stderr)
  end)

  it("leaves a handler that the host has set since", function()
    check [[
      local signals = signal.notify(ONE)
      host.handle(ONE, "count")
      signals:stop()
      assert(host.raise(ONE) == 1)
    ]]
  end)

  it("brings it back in the child of a fork #posix", function()
    local output = check [[
      host.handle(ONE, "count")
      gmp.signal.notify(ONE)
      assert(require("system_calls").in_child(function() assert(host.raise(ONE) == 1) end))
      print(host.raise(ONE))
    ]]
    assert.equal("0\n", output)
  end)

  it("brings it back when the state closes", function()
    local script <close> = support.temporary((support.windows and on_windows or on_posix) .. [[
      host.handle(ONE, "count")
      LAST = setmetatable({}, { __gc = function() print(host.raise(ONE)) end })
      require("gmp.signal").notify(ONE)
    ]])
    assert.equal("1\n", support.succeeded(support.execute { support.lua, script.path }))
  end)

  it("keeps what came before a stop, and wakes readers at a close", function()
    check [[
      local signals = signal.notify(ONE)
      host.raise(ONE)
      signals:stop()
      assert(signals:recv(0) == ONE)
      local reader = gmp.task(signals.recv, signals)
      gmp.yield()
      signals:close()
      signals:close()
      assert(select(2, reader:wait()) == "closed")
    ]]
  end)

  it("bounds a flood, which does not crowd out another signal", function()
    check [[
      local signals = signal.notify(ONE, TWO)
      for _ = 1, 1000 do host.raise(ONE) end
      host.raise(TWO)
      signals:close()
      assert(#signals <= 66, #signals)
      local seen = {}
      for name in signals:iter() do seen[name] = true end
      assert(seen[ONE] and seen[TWO])
    ]]
  end)

  it("gets a signal that the process had blocked #posix", function()
    check [[
      host.block(TWO)
      local signals = signal.notify(TWO)
      signal.send(pid, TWO)
      assert(signals:recv() == TWO)
    ]]
  end)

  it("hears Ctrl-C and Ctrl-Break, which then stop nothing #windows", function()
    check [[
      local signals <close> = signal.notify("INT", "BREAK")
      for key, name in pairs { C = "INT", BREAK = "QUIT" } do
        calls.console_event(key, true)
        assert(signals:recv() == name)
      end
    ]]
  end)

  it("lets a script that hears its console close stop listening and tidy up #windows", function()
    for _, name in ipairs { "HUP", "TERM" } do
      local output = check(([[
        local signals = signal.notify %q
        calls.console_event "CLOSE"
        io.write((signals:recv()))
        signals:close()
        signal.notify("INT"):close()
        gmp.sleep(0.05)
        io.write " and done"
      ]]):format(name))
      assert.equal(name .. " and done", output)
    end
  end)

  it("leaves a script that does not listen to end with its console #windows", function()
    assert.equal(
      "",
      support.run(prelude .. [[
      signal.notify "INT"
      calls.console_event("CLOSE", true)
      print "alive"
    ]]).stdout
    )
  end)

  it("crosses heaps, and can be canceled", function()
    check [[
      local signals = gmp.offload(signal.notify, "HUP")
      assert(not gmp.timeout(0.001, signals.recv, signals))
      signal.send(pid, "HUP")
      assert(gmp.offload(function() return signals:recv(), signals:stop() end) == "HUP")
      assert(not signals:stop())
    ]]
  end)
end)
