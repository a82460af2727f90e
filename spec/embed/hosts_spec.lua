-- gmp as a guest of real C hosts, which are in csrc-tests/hosts, and of luv's loop.
local support = require "spec.support"

local function host(name, ...)
  return support.succeeded(support.host(name, { args = { ... } }))
end

--- Uses timers, sockets, other heaps, blocking calls, and preemption in both kinds of heap.
local workout = [[
  local function work()
    local started = gmp.now()
    gmp.sleep "2ms"
    assert(gmp.now() - started >= 0.002)
    local listener <close> = assert(gmp.net.listen("tcp", "127.0.0.1:0"))
    gmp.go(gmp.net.serve, listener, function(conn) conn:write(conn:read "l", "!") end)
    local conn <close> = assert(gmp.net.dial("tcp", listener:addr()))
    conn:write "hello\n"
    assert(conn:read "a" == "hello!")
    assert(gmp.timeout("1ms", function() while true do end end) == false)
    local spinner <close> = gmp.task(function() while true do end end)
    gmp.yield()
    return { done = true }
  end
  assert(work().done and gmp.offload(work).done)
  local pool <close> = gmp.pool { size = 2 }
  assert(pool:map(function(n) return ("x"):rep(n) end, { 1, 2, 3 })[3] == "xxx")
  assert(select(2, pcall(gmp.offload, error, { code = 7 })).code == 7)
]]

--- For hosts that run frames: entities, a runaway, a socket, and a worker in another heap.
local setup = [[
  gmp.config { slice = "1ms" }
  FRAMES, REPLIES, requests, replies = 0, 0, gmp.chan(), gmp.chan()
  gmp.spawn(function(from, to) for n in from:iter() do to:send { n } end end, requests, replies)
  gmp.go(gmp.preemptible, function() while true do end end)
  local listener = assert(gmp.net.listen("tcp", "127.0.0.1:0"))
  gmp.go(gmp.net.serve, listener, function(conn) while conn:write(conn:read "L") do end end)
  conn = assert(gmp.net.dial("tcp", listener:addr()))
  turns = gmp.chan(1)
  gmp.go(function() -- Parked on its C stack from one frame to the next.
    string.gsub("x", ".", function()
      for n in turns:iter() do
        requests:send(n)
        conn:write(n, "\n")
        assert(replies:recv()[1] == n and conn:read "l" == tostring(n))
        REPLIES = n
      end
    end)
  end)
]]

local frame = [[
  FRAMES = FRAMES + 1
  turns:send(FRAMES)
  repeat gmp.step "1ms" until REPLIES == FRAMES
  assert(gmp.timeout("1ms", function() while true do end end) == false)
]]

describe("several main heaps", function()
  -- A state waits while its neighbours have the thread, and rightly warns if that takes a second.
  local function neighbours(...)
    local result = support.host("neighbours", { args = { ... } })
    result.stderr = result.stderr:gsub("\n ", " "):gsub("gmp: [^\n]*siblings waiting.-\n.-\n+", "")
    support.succeeded(result)
  end

  it("run side by side on one thread and on several", function()
    neighbours(setup, frame, "assert(REPLIES == 5)" .. frame)
  end)

  it("have settings and clocks of their own", function()
    local configure = "gmp.config { procs = NUMBER, clock = 'manual' } START = gmp.now()"
    local check = [[
      assert(gmp.config().procs == NUMBER and gmp.stats().heaps == 1)
      assert(math.abs(gmp.now() - START - 5 * NUMBER) < 1e-6)]]
    neighbours(configure, "gmp.advance(NUMBER)", check)
  end)

  it("can be called from each other's goroutines", function()
    local call = [[
      local ticks = 0
      local sibling <close> = gmp.task(function()
        while true do ticks = ticks + 1 gmp.yield() end
      end)
      gmp.run(function()
        local before = ticks
        call_neighbour [=[
          CALLS = CALLS + gmp.run(function() gmp.sleep "1ms" return 1 end)
          assert(gmp.id() == 1 and gmp.timeout("1ms", function() while true do end end) == false)]=]
        assert(ticks == before)
        gmp.sleep "1ms"
        assert(ticks > before)
      end)]]
    neighbours("CALLS = 0 gmp.config { slice = '1ms' }", call, "assert(CALLS == 5)")
  end)
end)

describe("a host that calls in from a different thread each frame", function()
  it("has its goroutines, sockets and preemption follow it", function()
    host("wandering", setup, frame, "assert(REPLIES == 24)" .. workout)
  end)

  it("runs the main heap only on the thread that called", function()
    local record = [[
      probe = require "probe"
      gmp.go(function() while true do SEEN = probe.thread_id() gmp.yield() end end)]]
    host("wandering", record, "gmp.step() assert(SEEN == probe.thread_id())", "")
  end)
end)

describe("opening and closing", function()
  it("leaks no thread, descriptor, mapping or byte in 1,000 cycles", function()
    local source = [[
      local gmp, probe, device = require "gmp", require "probe", require "device"
      gmp.config { procs = 4, slice = "1ms" }
      local started, never = gmp.chan(3), gmp.chan()
      local spins = math.random(10) == 1 -- Stopping a bare loop takes a tick of the kernel's clock.
      gmp.spawn(function()
        started:send(true)
        while true do if not spins then gmp.sleep(1e-4) end end
      end)
      gmp.spawn(function() started:send(true) never:recv() end)
      gmp.spawn(function() started:send(true) probe.block(math.random() * 0.002) end)
      local listener = assert(gmp.net.listen("tcp", "127.0.0.1:0"))
      gmp.go(listener.accept, listener)
      gmp.go(probe.call, gmp.sleep, 60)
      gmp.go(device.ask, gmp.chan(), gmp.chan())
      gmp.go(device.recv, never)
      for _ = 1, 20 do gmp.go(never.send, gmp.chan(), {}) end
      for _ = 1, 3 do started:recv() end
      gmp.yield()
      gmp.go(error, "never runs")]]
    local cycles = (support.sanitizer or support.windows) and 100 or 1000
    support.succeeded(support.host("reopen", { args = { cycles, source } }))
  end)
end)

describe("a host's allocator", function()
  it("is entered by no other thread, and gets every byte back", function()
    host("allocator", workout .. setup .. frame)
  end)
end)

describe("a host that removed", function()
  --- Uses gmp's Lua modules, in two heaps.
  local load_all = [[
    local function load_all()
      assert((not HAS_TLS or gmp.tls.client) and gmp.signal.notify and gmp.dump():find "goroutine")
      local folder = assert(gmp.fs.tempdir())
      assert(gmp.fs.write(folder .. "/file", "text"))
      assert(gmp.process.run({ CAT, folder .. "/file" }).stdout == "text")
      assert(gmp.fs.remove(folder .. "/file") and gmp.fs.remove(folder))
    end
    load_all()
    gmp.offload(load_all)]]
  local values =
    { HAS_TLS = tostring(support.has_tls), CAT = ("%q, %q"):format(table.unpack(support.cat)) }
  load_all = load_all:gsub("%u[%u_]+", values)

  local cases = { { "os", "io" }, { "package" }, { "require" } }
  cases[#cases + 1] = { "os", "io", "package", "require", "debug", "load", "loadfile", "dofile" }
  for _, names in ipairs(cases) do
    for _, when in ipairs { "before", "after" } do
      local hides_all = #names > 2 and when == "before" -- Then lpeg must be preloaded.
      it(("%s %s loading gmp"):format(table.concat(names, ", "), when), function()
        local absent = "local function look() assert(not (%s)) end look() gmp.offload(look) "
        local source = absent:format(table.concat(names, " or "))
          .. (
            hides_all and [[assert(select(2, pcall(gmp.sleep, "1ms")):find "'lpeg' not found")]]
            or workout .. load_all
          )
        local args = { when, source .. " assert(gmp.offload(gmp.sleep, 0) == nil)" }
        if names[1] == "os" then
          table.move({ "gmp.fs", "gmp.process", "gmp.signal", "gmp.net", "gmp.tls" }, 1, 5, 3, args)
        end
        host("stripped", table.unpack(table.move(names, 1, #names, #args + 1, args)))
      end)
    end
  end

  for _, when in ipairs { "before", "after" } do
    it(("os and io %s loading gmp gets only the modules that it allows"):format(when), function()
      local source = [[
        local function look()
          assert(gmp.fs.exists ".")
          for _, name in ipairs { "process", "signal", "net", "tls", "nats", "socket" } do
            local _, message = pcall(function() return gmp[name] end)
            assert(message:find "is not available: the host has removed", message)
          end
        end
        look()
        gmp.offload(look)]]
      host("stripped", when, source, "os", "io", "require", "gmp.fs")
    end)
  end
end)

describe("a host with signal handling of its own #posix", function()
  it("still gets SIGURG, and none of gmp's", function()
    host("signals", "early", workout)
  end)

  it("may put its handler in front of gmp's", function()
    host("signals", "late", workout)
  end)

  it("may interrupt gmp's system calls", function()
    host("signals", "storm", workout)
  end)

  it("may block every signal", function()
    host("signals", "blocked", workout)
  end)
end)

describe("luv's loop #posix", function()
  local driver = [[
    local uv = require "luv"
    local poll, timer = uv.new_poll(gmp.pollfd()), uv.new_timer()
    local function step()
      local due = gmp.step()
      if due < math.huge then timer:start(math.ceil(due * 1000), 0, step) end
    end
    poll:start("r", step)
    timer:start(0, 0, step)
    local function finish() uv.walk(uv.close) uv.run() end
  ]]

  it("drives timers, sockets and other heaps", function()
    local output = support.check(driver .. [[
      gmp.go(function() ]] .. workout .. [[ print "done" uv.stop() end)
      uv.run()
      finish()]])
    assert.equal("done\n", output)
  end)

  it("may have a callback block", function()
    local output = support.check(driver .. [[
      local questions, answers = gmp.chan(), gmp.chan()
      gmp.go(function()
        for n in questions:iter() do answers:send(gmp.offload(math.abs, n)) end
      end)
      local left = 3
      for n = 1, left do
        uv.new_timer():start(n, 0, function()
          gmp.sleep "2ms"
          questions:send(-n)
          print(answers:recv())
          left = left - 1
          if left == 0 then uv.stop() end
        end)
      end
      uv.run()
      finish()]])
    assert.equal("1\n2\n3\n", output)
  end)

  it(
    "may run in a goroutine, with a callback that blocks while the main goroutine waits",
    function()
      support.check [[
      local uv = require "luv"
      local ch, done, log = gmp.chan(), gmp.chan(1), {}
      uv.new_timer():start(1, 0, function()
        done:send "for main" -- Main is woken, but this callback's frames lie on top of its own.
        log[#log + 1] = ch:recv()
      end)
      gmp.go(uv.run)
      gmp.go(function() ch:send "for the callback" end)
      local got = done:recv()
      assert(got == "for main" and log[1] == "for the callback")]]
    end
  )
end)
