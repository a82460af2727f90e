local idle = require "spec.support.idle"
local support = require "spec.support"

--- Runs a snippet in which `await(pattern)` returns the first dump that matches, and returns its
--- output with the script's path shortened to "app".
local function check(source, options)
  local prelude = "local function await(pattern) while true do local dump = gmp.dump();"
    .. " if dump:find(pattern) then return dump end; gmp.sleep(0.005) end end; "
  return support.name_scripts(support.check(prelude .. source, options))
end

--- The paragraph of a dump that has `text` in it.
local function group(dump, text)
  for paragraph in (dump .. "\n"):gmatch "(.-\n)\n" do
    if paragraph:find(text, 1, true) then
      return paragraph
    end
  end
  error(("no %q in:\n%s"):format(text, dump), 2)
end

--- The names of the goroutines that a dump marks as deadlocked, in order.
local function deadlocked(dump)
  local names = {}
  for paragraph in (dump .. "\n"):gmatch "(.-\n)\n" do
    for name in (paragraph:find ", deadlocked]" and paragraph or ""):gmatch '%d "(.-)"' do
      names[#names + 1] = name
    end
  end
  table.sort(names)
  return names
end

local NO_SNAPSHOT = "only Linux can copy a process unnoticed"

describe("gmp.dump", function()
  it("gives each goroutine's id, name, state, stack and origin", function()
    local dump = check [[local ch = gmp.chan()
      local function fetch() ch:recv() end
      gmp.go(function()
        gmp.name "worker"
        fetch()
      end)
      gmp.yield()
      gmp.go(print)
      io.write(gmp.dump())
      os.exit(0, true)]]
    local expected = [[
3 goroutines in 1 heap

goroutine 1 "main" [running, AGE] in the main heap:
    [C]: in function 'dump'
    app:9: in main chunk

goroutine 2 "worker" [chan receive, AGE] in the main heap:
    [C]: in function 'recv'
    app:2: in function 'fetch'
    app:5: in function <app:3>
    started at app:3

goroutine 3 [not started] in the main heap:
    started at app:8
]]
    assert.equal(expected, (dump:gsub("%d+%.%ds", "AGE")))
  end)

  it("says how long each has waited, in real time whatever the clock", function()
    local dump = check [[gmp.config { clock = "manual" }
      local ch = gmp.chan()
      gmp.go(function() gmp.name "old"; ch:recv() end)
      gmp.go(function() gmp.name "young"; require("probe").block(0.6)
        ch:recv() end)
      gmp.yield()
      gmp.advance "2h"
      io.write(gmp.dump())]]
    local old, young = dump:match 'old" %[chan receive, ([%d.]+)s.*young" %[chan receive, ([%d.]+)s'
    assert.is_true(old - young >= 0.25, dump)
  end)

  it("groups identical stacks, whatever their names and heaps", function()
    local dump = check [[local ch = gmp.chan()
      local function wait(i) gmp.name("job " .. i); ch:recv() end
      for i = 1, 5000 do gmp.go(wait, i) end
      for _ = 1, 3 do gmp.spawn(function() ch:recv() end) end
      io.write((await "5000 goroutines %[chan.*\n3 goroutines %[chan"))]]
    assert.matches("^5004 goroutines in 4 heaps\n", dump)
    assert.matches('ids 2 "job 1", 3 "job 2", .* and %d+ more\n', dump)
    assert.matches("in several heaps:", group(dump, "app:4: in function"))
    assert.is_true(#dump < 2000, dump)
  end)

  it("finds the line in a spinning heap, inside the user's coroutine too", function()
    local dump = check [[local started = gmp.chan()
      gmp.spawn(function()
        coroutine.wrap(function()
          started:send(true)
          local n = 0
          while true do n = n + 1; math.abs(n) end
        end)()
      end)
      started:recv()
      io.write((await ":6: in function"))]]
    assert.matches("in heap 1:.*app:6: .*: in function <app:2>", group(dump, "heap 1"))
  end)

  it("reads a heap that is stuck in a foreign call, without cutting the call short", function()
    if support.portable_layer then
      return pending(NO_SNAPSHOT)
    end
    local output = check [[local done = gmp.chan()
      gmp.spawn(function()
        gmp.go(function() gmp.name "sibling"; gmp.sleep(60) end)
        gmp.yield()
        done:send(require("probe").block(0.9))
      end)
      io.write(await "'block'", "\n", tostring(done:recv()))]]
    assert.matches("%[foreign call, .*'block'\n    app:5: ", group(output, "foreign call"))
    assert.matches("%[sleep, .* in heap 1:.*app:3: ", group(output, "sibling"))
    assert.matches("\ntrue$", output)
  end)

  it("times a foreign call that is the first thing that a heap does", function()
    if support.portable_layer then
      return pending(NO_SNAPSHOT)
    end
    local dump = check [[gmp.spawn(os.execute, "sleep 0.5")
      io.write((await "foreign call"))]]
    assert.matches("%[foreign call, %d+%.%ds%] in heap 1", dump)
  end)

  it("reads the main heap from another, while it spins or is in a foreign call", function()
    if support.portable_layer then
      return pending(NO_SNAPSHOT)
    end
    local output = check [[local flag, dumps = gmp.atomic(), gmp.chan(2)
      local fifo = os.tmpname(); os.remove(fifo); os.execute("mkfifo " .. fifo)
      gmp.spawn(function()
        dumps:send((await ":8: in main chunk")); flag:store(1)
        dumps:send((await "foreign call[^\n]*\n[^\n]*'open'")); io.open(fifo, "w"):close()
      end)
      local load = flag.load
      while load(flag) == 0 do end
      io.open(fifo):close(); os.remove(fifo)
      io.write(dumps:recv(), "\n", (dumps:recv()))]]
    assert.matches("main heap:\n.*app:8: in main chunk.*'open'\n    app:9: in main chunk", output)
  end)

  if support.portable_layer then
    it("says that it lacks a heap that is in a foreign call", function()
      local output = check [[gmp.spawn(require("probe").hang)
        io.write((await "did not answer"))]]
      assert.matches('"main".*\n1 heap did not answer, and no snapshot ', output)
    end)

    it("reads the main heap from another, while it spins", function()
      check [[local flag = gmp.atomic(); gmp.sleep(0.001) -- Its first wait starts its timer.
        gmp.spawn(function() await ":4: in main chunk"; flag:store(1) end)
        local load = flag.load
        while load(flag) == 0 do end]]
    end)
  end

  it("covers more spinning heaps than there are Ps", function()
    -- Without a snapshot, a dump lacks the heaps that a busy machine keeps from answering in time.
    local has_snapshots = support.system == "linux" and not support.portable_layer
    local dump = check(([[gmp.config { procs = 1 }
      for _ = 1, 20 do gmp.spawn(function() while true do end end) end
      io.write(%s)]]):format(has_snapshots and "gmp.dump()" or "await '^21 '"))
    assert.matches("^21 goroutines in 21 heaps\n", dump)
  end)

  it("leaves out the middle of a deep stack", function()
    local dump = check [[local function down(n) return n == 0 and gmp.dump() or (down(n - 1)) end
      io.write(down(100000))]]
    assert.matches("%.%.%. %(999%d%d more frames%)\n.*app:2: in main chunk", dump)
    assert.is_true(#dump < 4000)
  end)

  it("keeps names and paths as text on one line", function()
    local dump =
      check [[local code = "local gmp, s = ...; gmp.go(function() gmp.name(s) gmp.sleep(9) end)"
      load(code, "@a\"b\n\xC3.lua")(gmp, 'é"\n<\255\0\27')
      gmp.yield()
      io.write(gmp.dump())]]
    assert.matches([[goroutine 2 "é\"\n<\xFF\x00\x1B" [sleep]], dump, 1, true)
    assert.matches([[started at a\"b\n\xC3.lua:1]], dump, 1, true)
    assert.truthy(utf8.len(dump))
  end)

  it("works in a finalizer, and from many heaps at once while heaps come and go", function()
    check [[setmetatable({}, { __gc = function() assert(gmp.dump():find "main") end })
      collectgarbage()
      local group = gmp.group()
      for _ = 1, 3 do
        group:spawn(function()
          for _ = 1, 8 do
            local ch = gmp.chan()
            gmp.spawn(function() for n in ch:iter() do string.rep("x", n) end end)
            for n = 1, 50 do ch:send(n) end
            local dump = gmp.dump()
            assert(dump:find '"main"' and not dump:find "deadlocked", dump)
            ch:close()
          end
        end)
      end
      group:wait()]]
  end)

  it("is printed on an opt-in signal, which is otherwise left alone", function()
    local source = [[gmp.spawn(function() gmp.name "far"; gmp.sleep(60) end)
      assert(gmp.signal.send(gmp.process.pid(), "QUIT"))
      require("probe").block_until(os.getenv "GMP_STDERR", "started at")]]
    local by_call = support.run("gmp.dump_on 'sigquit'; " .. source)
    local by_setting = support.run(source, { env = { GMPDEBUG = "dump=QUIT" } })
    for _, result in ipairs { by_call, by_setting } do
      assert.equal(0, result.status)
      assert.matches(
        support.portable_layer and "^gmp: dump: %d goroutines? in 2 heaps\n.*started at"
          or "^gmp: dump: 2 goroutines in 2 heaps\n.*: in main chunk.*started at",
        result.stderr
      )
    end
    local off = "gmp.dump_on 'USR1'; gmp.dump_on(false); os.execute 'kill -USR1 $PPID'"
    if support.windows then
      assert.matches("'USR1' does not exist on Windows", support.run(off).stderr)
    else
      assert.equal(128 + 10, support.run(off).status)
    end
    assert.matches("use QUIT, USR1, USR2 or HUP", support.run("gmp.dump_on 'KILL'").stderr)
  end)
end)

describe("a partial deadlock", function()
  local function marked(source)
    local prelude = "local function go(name, fn) gmp.go(function() gmp.name(name); fn() end) end; "
    return deadlocked(check(prelude .. source .. "; gmp.yield(); io.write(gmp.dump())"))
  end

  it("is marked when the channel has been dropped, or only the stuck hold it", function()
    local names = marked [[local function leak()
        local a, b, c = gmp.chan(), gmp.chan(), { gmp.chan() }
        go("sender", function() c[1]:send(1) end)
        go("one", function() a:recv(); b:send(1) end)
        go("two", function() b:recv(); a:send(1) end)
        go("select", function() gmp.select { a, false, b } end)
        cache = setmetatable({ a }, { __mode = "v" })
      end
      leak()]]
    assert.same({ "one", "select", "sender", "two" }, names)
  end)

  it("is not marked while anything that can run holds the channel", function()
    local names = marked [[local function waiter(name)
        local ch = gmp.chan()
        go(name, function() ch:recv() end)
        return ch
      end
      local kept = waiter "local"
      global = { [waiter "key"] = true }
      local object = setmetatable({}, { waiter "metatable" })
      local closure = (function(ch) return function() return ch end end)(waiter "upvalue")
      local co = coroutine.create(function(...) coroutine.yield() end)
      coroutine.resume(co, waiter "vararg")
      local box = gmp.chan(1); box:send(waiter "buffered")
      local deferred = gmp.defer(print, waiter "user value")
      go("sleeper", function() local ch = waiter "held by a sleeper"; gmp.sleep(60) end)
      go("link", function() local ch = waiter "held by one who can be woken"; kept:recv() end)
      go("timeout", function() gmp.chan():recv(60) end)
      go("timer", function() gmp.select { gmp.chan(), gmp.after(60) } end)
      go("task", function() gmp.task(gmp.sleep, 60):done():recv() end)
      gmp.yield(); gmp.yield()]]
    assert.same({}, names)
  end)

  it("is found across heaps, and not where a message or a live heap holds the channel", function()
    local dump = check [[local kept, mailbox = gmp.chan(), gmp.chan(1)
      local function wait(name, ch, other) gmp.name(name); ch:recv(); return other end
      local function start()
        local a, b, posted = gmp.chan(), gmp.chan(), gmp.chan()
        gmp.spawn(wait, "one", a, b)
        gmp.spawn(wait, "two", b, a)
        gmp.spawn(function() wait("kept", kept) end)
        gmp.spawn(function() wait("posted", posted) end)
        gmp.offload(function() mailbox:send(posted) end)
      end
      start()
      repeat
        gmp.sleep(0.005)
        dump = gmp.dump()
        local _, marks = dump:gsub("deadlocked", "")
      until marks >= 2 and select(2, dump:gsub("%[chan receive", "")) == 4
      io.write(dump)]]
    assert.same({ "one", "two" }, deadlocked(dump))
  end)

  it("is not marked while the channel travels from heap to heap", function()
    check [[local there, back = gmp.chan(1), gmp.chan(1)
      local function relay(from, to)
        for n = 1, math.huge do
          to:send((from:recv()))
          if n % 3 == 0 then collectgarbage() end
        end
      end
      gmp.offload(function()
        local ch = gmp.chan()
        gmp.spawn(function() ch:recv() end)
        there:send(ch)
      end)
      gmp.spawn(relay, there, back)
      gmp.spawn(relay, back, there)
      for _ = 1, 40 do
        local dump = gmp.dump()
        assert(not dump:find "deadlocked", dump)
      end]]
  end)

  it("may be the main goroutine's", function()
    local dump = check [[gmp.go(function() io.write(gmp.dump()); os.exit(0, true) end)
      gmp.chan():recv()]]
    assert.same({ "main" }, deadlocked(dump))
  end)
end)

describe("the deadlock report", function()
  it("has the dump's text, for every heap", function()
    local result = support.run [[local ch = gmp.chan()
      for _ = 1, 300 do gmp.go(function() ch:recv() end) end
      gmp.spawn(function() gmp.name "far"; gmp.chan():send(1) end)
      ch:recv()]]
    assert.equal(1, result.status)
    assert.matches(
      ":4: deadlock: all goroutines are blocked\n302 goroutines in 2 heaps\n",
      result.stderr
    )
    assert.matches('goroutine 1 "main" %[chan receive, .-:4: in main chunk', result.stderr)
    assert.matches("300 goroutines %[chan receive, .-started at [^\n]*:2\n", result.stderr)
    assert.matches('"far" %[chan send, [%d.]+s%] in heap 1:', result.stderr)
  end)
end)

describe("the stall report", function()
  --- The call waits until the warning is on the script's stderr, and so outlasts it.
  local block = [[require("probe").block_until(os.getenv "GMP_STDERR", "siblings")]]

  local threaded = "gmp.offload(type, 1); "

  local function warning(source)
    local result = support.run(threaded .. source:gsub("BLOCK", block))
    assert.equal(0, result.status, result.stderr)
    assert.equal(1, select(2, result.stderr:gsub("gmp: warning", "")), result.stderr)
    assert.matches("It is in a foreign call", result.stderr)
    return result.stderr
  end

  it("names a goroutine in a foreign call, once, while it is still there", function()
    -- If a slice ended during the call, the stack would be taken after the call's frame has gone.
    local text = warning [[gmp.config { slice = "1h" }; gmp.go(function() gmp.name "shell"
        BLOCK end)
      gmp.sleep(0.01)]]
    local heading = 'goroutine %d+ "shell" %[foreign call, [%d.]+s%] in the main heap:\n'
    local first, second = text:match "^(.-)gmp: [^\n]*has returned\n(.*)"
    assert.matches("\n" .. heading .. "    started at [^\n]*:1\n$", first)
    assert.matches(
      "^" .. heading .. "[^\n]*'block_until'\n[^\n]*:2: in .*started at .*:1\n$",
      second
    )
  end)

  it("makes no copy of the process #linux", function()
    -- The page faults of children count once they are reaped, and the shell is not reaped yet.
    local script = "until grep -qs siblings /proc/$PPID/fd/2; do sleep 0.05; done; "
      .. "cut -d' ' -f11 /proc/$PPID/stat"
    local result = support.run(threaded .. ([[
      io.write(io.open("/proc/self/stat"):read():match(("%%S+ "):rep(10) .. "(%%d+)"), "\n")
      io.flush()
      gmp.go(os.execute, %q); gmp.yield()]]):format(script))
    local before, after = result.stdout:match "^(%d+)\n(%d+)\n$"
    assert.equal(assert(before), after)
  end)

  it("gives on_error the goroutine, and then its stack", function()
    local output = support.check(threaded .. [[local reports = gmp.chan(2)
      gmp.config { on_error = function(_, entry) reports:send(entry) end }
      local path = os.tmpname()
      gmp.spawn(function()
        gmp.name "first"; gmp.name "second"
        gmp.go(type, 1)
        require("probe").block_until(path, "go on")
      end)
      io.write(reports:recv(), "|"); io.open(path, "w"):write("go on"):close()
      io.write((reports:recv())); os.remove(path)]])
    assert.matches(
      '^[^\n]*"second"[^\n]*\n    started at [^\n]*|.*"second".*block_until.*:7: ',
      output
    )
  end)

  it("does so in another heap, and after the runtime has been idle", function()
    local text = warning [[gmp.offload(function()
        gmp.go(function() gmp.sleep(0.35) end)
        gmp.sleep(0.3)
        BLOCK
      end)]]
    assert.matches("%[foreign call, .* in heap 2:.*:4: in function", text)
  end)

  it("does so for the main goroutine", function()
    assert.matches('"main" %[foreign call', warning "gmp.go(print); BLOCK")
  end)

  it("counts a sibling whose socket is ready as waiting", function()
    if support.poller == "libevent" then
      return pending "libevent shows its events only to the thread that polls"
    end
    warning [[local listener = assert(gmp.net.listen("tcp", "127.0.0.1:0"))
      gmp.go(function()
        local host, port = listener:addr():match "(.*):(.*)"
        local conn = assert(require("socket").connect(host, port))
        BLOCK
      end)
      listener:accept()]]
  end)

  it("starts no thread in a program that has only one #linux", function()
    if support.portable_layer or not require("probe").counts_threads then
      return pending "needs a timer on the thread's CPU clock, and a C library that counts threads"
    end
    support.check [[local function threads()
        return io.open("/proc/self/status"):read("a"):match "Threads:%s*(%d+)"
      end
      local before = threads()
      gmp.go(gmp.sleep, 1); gmp.yield()
      assert(threads() == before)]]
  end)

  it("is not made when nobody is kept waiting", function()
    support.check [[local done = gmp.chan()
      local function block() gmp.run(require("probe").block, 1.3) end
      gmp.spawn(function() block(); done:send(true) end)
      block(); done:recv()]]
  end)

  it("costs an idle runtime no wake-ups, inside gmp or in the host #linux", function()
    local work = "gmp.offload(type, 1); gmp.go(function() gmp.chan():recv() end); gmp.yield()"
    for _, where in ipairs { "gmp", "host" } do
      assert.matches("inspector", idle.check(work, where))
    end
  end)
end)

describe("the faults in the debugging guide", function()
  local function run(name, env)
    return support.execute({ support.lua, name }, { cwd = "examples/faults", env = env })
  end

  it("show their lines", function()
    assert.matches("%[chan send, .*deadlocked%].*leak.lua:6: ", run("leak.lua").stdout)
    assert.matches('"bob to alice" %[mutex lock, .*deadlock.lua:8: ', run("deadlock.lua").stderr)
    if not support.sanitizer then
      local profile <close> = support.temporary()
      support.succeeded(run("slow.lua", { GMPDEBUG = "profile=" .. profile.path }))
      local folded = require("pl.utils").readfile(profile.path)
      assert.matches(";contains %(slow.lua:8%);slow.lua:%d+ %d+\n", folded)
    end
  end)
end)
