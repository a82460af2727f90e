local signal = require "gmp.signal"
local support = require "spec.support"

local prelude = [[
  local signal, host, pid = gmp.signal, require "host_signals", gmp.process.pid(); ]]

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
    local function press() gmp.signal.send(gmp.process.pid(), "INT") end
    local function wait() gmp.sleep "1h" end
    local function count() TOTAL = (TOTAL or 0) + 1 end
    local function spin() press(); while true do count() end end
  ]]

  for name, source in pairs(cases) do
    it("interrupts the interpreter, once, in " .. name, function()
      local output = support.check(helpers .. "print(pcall(function() " .. source .. " end))")
      assert.matches("^false\t[^\n]*interrupted!\n$", output)
    end)
  end

  it("ends a sleep, whenever it comes", function()
    for _, delay in ipairs { 0, 0.05, 0.35 } do
      for _, threads in ipairs { "", "gmp.offload(type, 1)" } do
        local result = support.run(([[%s
          os.execute("(sleep %s; kill -INT " .. gmp.process.pid() .. ") &")
          gmp.sleep "1h"]]):format(threads, delay + 0.05))
        assert.matches("interrupted!", result.stderr)
      end
    end
  end)

  it("ends a script that does not catch it", function()
    local result = support.run(helpers .. "gmp.go(spin); wait()")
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
    for name, why in pairs {
      KILL = "cannot be caught",
      SEGV = "reports a fault",
      URG = "ends slices",
      TREM = "unknown signal 'TREM'",
      [0] = "unknown signal '0'",
      [32] = "is reserved",
    } do
      assert.error_matches(function()
        signal.notify("USR1", name)
      end, why)
    end
    assert.error_matches(signal.notify, "a signal's name expected")
    assert.error_matches(function()
      signal.send(1 << 40, "CONT")
    end, "a process's number expected")
  end)

  it("is no deadlock to wait for, until it is stopped", function()
    check [[
      local signals = signal.notify "USR1"
      local sender = io.popen("sleep 0.05; kill -USR1 " .. pid)
      assert(signals:recv() == "USR1")
      sender:close()
      assert(signals:stop() and not signals:stop())
      assert(select(2, pcall(signals.recv, signals)):find "deadlock")
    ]]
  end)

  it("lets the clock of gmp.test jump", function()
    check [[
      gmp.test(function()
        local signals <close> = signal.notify "USR1"
        assert(gmp.select { signals, gmp.after "1h" } == 2)
        local sender <close> = io.popen("sleep 0.05; kill -USR1 " .. pid)
        gmp.offload(function() signals:recv(); gmp.sleep "1h" end)
        assert(gmp.now() == 7200)
      end)
    ]]
  end)

  it("brings the earlier handler back when the last channel stops", function()
    check [[
      host.handle("USR1", "count")
      local first, second = signal.notify "USR1", signal.notify "USR1"
      first:stop()
      assert(host.raise "USR1" == 0 and second:recv() == "USR1" and #first == 0)
      second:stop()
      assert(host.raise "USR1" == 1 and #second == 0)
    ]]
    local result = support.run(prelude .. [[signal.notify("USR1"):stop(); host.raise "USR1"]])
    assert.equal(128 + 10, result.status)
  end)

  it("shares a signal with gmp.dump_on, whichever starts or stops first", function()
    local result = support.run(prelude .. [[
      local dumps = 0
      local function await_dump()
        dumps = dumps + 1
        repeat gmp.sleep(0.005)
        until select(2, io.lines("/proc/self/fd/2", "a")():gsub("gmp: dump", "")) == dumps
      end
      host.handle("USR1", "count")
      for round = 0, 3 do
        if round & 1 == 0 then gmp.dump_on "USR1" end
        local signals = signal.notify "USR1"
        if round & 1 == 1 then gmp.dump_on "USR1" end
        assert(host.raise "USR1" == round and signals:recv() == "USR1")
        await_dump()
        if round & 2 == 0 then signals:stop() else gmp.dump_on(false) end
        assert(host.raise "USR1" == round)
        if round & 2 == 0 then await_dump() else assert(signals:recv() == "USR1") end
        signals:stop()
        gmp.dump_on(false)
        assert(host.raise "USR1" == round + 1)
      end
    ]])
    assert.equal(0, result.status, result.stderr)
  end)

  it("leaves a handler that the host has set since", function()
    check [[
      local signals = signal.notify "USR1"
      host.handle("USR1", "count")
      signals:stop()
      assert(host.raise "USR1" == 1)
    ]]
  end)

  it("brings it back when the state closes, and in the child of a fork", function()
    local output = support.check [[
      local host = require "host_signals"
      host.handle("USR1", "count")
      gmp.signal.notify "USR1"
      assert(require("system_calls").in_child(function() assert(host.raise "USR1" == 1) end))
      print(host.raise "USR1")
    ]]
    assert.equal("0\n", output)
    local script <close> = support.temporary [[
      local host = require "host_signals"
      host.handle("USR1", "count")
      LAST = setmetatable({}, { __gc = function() print(host.raise "USR1") end })
      require("gmp.signal").notify "USR1"
    ]]
    assert.equal("1\n", support.succeeded(support.execute { support.lua, script.path }))
  end)

  it("keeps what came before a stop, and wakes readers at a close", function()
    check [[
      local signals = signal.notify "USR1"
      host.raise "USR1"
      signals:stop()
      assert(signals:recv(0) == "USR1")
      local reader = gmp.task(signals.recv, signals)
      gmp.yield()
      signals:close()
      signals:close()
      assert(select(2, reader:wait()) == "closed")
    ]]
  end)

  it("bounds a flood, which does not crowd out another signal", function()
    check [[
      local signals = signal.notify("USR1", "USR2")
      for _ = 1, 1000 do host.raise "USR1" end
      host.raise "USR2"
      signals:close()
      assert(#signals <= 66, #signals)
      local seen = {}
      for name in signals:iter() do seen[name] = true end
      assert(seen.USR1 and seen.USR2)
    ]]
  end)

  it("gets a signal that the process had blocked", function()
    check [[
      host.block "USR2"
      local signals = signal.notify "USR2"
      signal.send(pid, "USR2")
      assert(signals:recv() == "USR2")
    ]]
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
