local children = require "spec.support.children"
local fs = require "gmp.fs"
local gmp = require "gmp"
local process = require "gmp.process"
local sockets = require "spec.support.sockets"
local support = require "spec.support"

local lua, is_gone = children.lua, children.is_gone

local function shell(text)
  return { "sh", "-c", text }
end

--- `support.check`, with a local `children`.
local function check(source, options)
  return support.check("local children = require 'spec.support.children'; " .. source, options)
end

local fills_both_pipes = lua [[
  stderr:write(("x"):rep(300000))
  for piece in stdin:lines(1 << 16) do stdout:write(piece) end
]]

describe("process.run", function()
  it("gives the status and both outputs", function()
    local result = process.run(lua [[stdout:write "out\n"; stderr:write "err\n"; os.exit(3)]])
    assert.same({ status = 3, stdout = "out\n", stderr = "err\n" }, result)
    result = process.run(lua "gmp.signal.send(gmp.process.pid(), 'TERM'); gmp.sleep '1m'")
    assert.same({ status = 143, signal = "TERM", stdout = "", stderr = "" }, result)
  end)

  it("passes arguments as text, with no shell #posix", function()
    local result = process.run { "printf", "[%s]", "$HOME; *", "", "two words", 7, "" }
    assert.equal("[$HOME; *][][two words][7][]", result.stdout)
  end)

  it("cannot deadlock on full pipes", function()
    local data = sockets.noise(3 << 20)
    local result = process.run(fills_both_pipes, { stdin = data })
    assert.is_true(result.stdout == data)
    assert.equal(300000, #result.stderr)
  end)

  it("survives a program that does not read its input, and gives none by default", function()
    local output = check(
      [[
      if not require("spec.support").windows then require("system_calls").heed_sigpipe() end
      print(gmp.process.run(children.succeeds, { stdin = ("x"):rep(1 << 20) }).status)
      print(#gmp.process.run(children.echoes).stdout)
    ]],
      { stdin = "ours" }
    )
    assert.equal("0\n0\n", output)
  end)

  it("sets the folder and the environment", function()
    local source = [=[
      local options = { cwd = "spec", env = { ADDED = "a=b", N = 1, REMOVED = false } }
      io.write(gmp.process.run(children.lua [[
        stdout:write(fs.realpath ".")
        for name in ("ADDED N REMOVED KEPT"):gmatch "%S+" do
          stdout:write(" ", os.getenv(name) or "unset")
        end
      ]], options).stdout)
    ]=]
    local output = check(source, { env = { REMOVED = "x", KEPT = "kept" } })
    assert.equal(fs.realpath "spec" .. " a=b 1 unset kept", output)
  end)

  it("starts from an empty environment #posix", function()
    assert.equal("A=\n", process.run({ "env" }, { clear_env = true, env = { A = "" } }).stdout)
    assert.equal("", process.run({ "env" }, { clear_env = true }).stdout)
  end)

  it("redirects streams", function()
    local both = children.speaks
    assert.same({ status = 0, stdout = "out\nerr\n" }, process.run(both, { stderr = "stdout" }))
    assert.same({ status = 0, stderr = "err\n" }, process.run(both, { stdout = "null" }))
    local log <close> = support.temporary "skipped\nkept\n"
    local input <close> = assert(fs.open(log.path))
    assert.equal("skipped", input:read())
    assert.equal("kept\n", process.run(children.echoes, { stdin = input }).stdout)
    local output <close> = assert(fs.open(log.path, "w")):write "before\n"
    assert(process.run(both, { stdout = output, stderr = output }))
    assert.equal("before\nout\nerr\n", fs.read(log.path))
    local swapped = support.run [[
      local children = require "spec.support.children"
      local crossed = { stdout = io.stderr, stderr = io.stdout }
      gmp.process.run(children.speaks, crossed)
      gmp.process.run(children.lua "print 'ours'", { stdout = "inherit" })
    ]]
    assert.same({ status = 0, stdout = "err\nours\n", stderr = "out\n" }, swapped)
  end)

  it("names the thing that is missing", function()
    local missing = ": No such file or directory"
    assert.same(
      { nil, "no-such-program" .. missing, 2 },
      { process.run { "no-such-program", "x" } }
    )
    local options = { cwd = "/no-such-folder" }
    assert.same(
      { nil, "/no-such-folder" .. missing, 2 },
      { process.run(children.succeeds, options) }
    )
  end)

  it("refuses bad arguments", function()
    for why, arguments in pairs {
      ["no shell is used"] = { "ls -l" },
      ["the program must be a string, not nil"] = { {} },
      ["item 2 must be a string, not nil"] = { { "echo", nil, "x" } },
      ["item 2 contains a zero byte"] = { { "echo", "a\0b" } },
      ["'cwd' belongs in the options"] = { { "true", cwd = "/" } },
      ["unknown option 'dir'"] = { { "true" }, { dir = "/" } },
      ["NAME = "] = { { "true" }, { env = { "A=b" } } },
      ["'A=b' is not a variable's name"] = { { "true" }, { env = { ["A=b"] = "c" } } },
      ["option 'stdout' must be"] = { { "true" }, { stdout = "out.txt" } },
      ["option 'timeout'"] = { { "true" }, { timeout = "soon" } },
    } do
      assert.matches(why, select(2, pcall(process.run, table.unpack(arguments))), 1, true)
    end
  end)

  it("kills and reaps the program when canceled", function()
    local listener <close> = assert(gmp.net.listen("tcp", "127.0.0.1:0"))
    local reports = "gmp.net.dial('tcp', %q):write(gmp.process.pid(), '\\n'); gmp.sleep(60)"
    local task = gmp.task(process.run, lua(reports:format(listener:addr())))
    local report <close> = assert(listener:accept())
    local pid = tonumber((report:read()))
    assert.is_false(is_gone(pid))
    task:cancel()
    assert.is_true(gmp.canceled(select(2, pcall(task.wait, task))))
    assert.is_true(is_gone(pid))
  end)

  it("stops at its timeout and at its limit", function()
    assert.same({ nil, "timeout" }, { process.run(children.sleeps, { timeout = "10ms" }) })
    local endless = lua "while true do stderr:write(('y'):rep(1000)) end"
    assert.same({ nil, "too long" }, { process.run(endless, { limit = 100000 }) })
  end)

  it("runs many at once, in any heap, with few threads", function()
    check [[
      gmp.config { max_threads = 2 }
      local echoes, running = children.echoes, {}
      for i = 1, 20 do running[i] = assert(gmp.process.start(echoes)) end
      local group = gmp.group()
      for i = 1, 20 do
        group:spawn(function()
          assert(gmp.process.run(echoes, { stdin = "n" .. i }).stdout == "n" .. i)
        end)
      end
      group:wait()
      for _, child in ipairs(running) do assert(child.stdin:close() and child:wait() == 0) end
    ]]
  end)
end)

describe("a child", function()
  it("inherits no descriptor #linux", function()
    local leaky <close> = assert(io.open "/dev/null")
    assert(leaky)
    assert.equal("0\n1\n2\n", process.run(shell "ls /proc/$$/fd; true").stdout)
  end)

  it("inherits no blocked or ignored signal #linux", function()
    local output = support.check [[
      local host = require "host_signals"
      host.block "USR1"
      host.handle("PIPE", "ignore")
      io.write(gmp.process.run({ "grep", "^Sig[BI]", "/proc/self/status" }).stdout)
    ]]
    -- The C library keeps signals 32 and 33 to itself.
    assert.matches("^SigBlk:\t0+\nSigIgn:\t0+1?[08]0000000\n$", output)
  end)

  it("talks through pipes while siblings run", function()
    local child <close> = assert(process.start(children.echoes))
    local reader = sockets.begin(child.stdout.read, child.stdout)
    assert.same({ nil, "timeout" }, { child:wait(0) })
    assert.is_false(gmp.timeout(0.001, child.wait, child))
    assert(child.stdin:write "hello\n")
    assert.equal("hello", reader:wait())
    assert(child.stdin:shutdown())
    assert.same({ 0 }, { child:wait() })
    assert.same({ 0 }, { child:wait() })
  end)

  it("gets all that was written to it, though we then close the pipe or exit", function()
    for _, ending in ipairs { "child.stdin:close(); child:wait()", "", "os.exit(0)" } do
      -- It reads late, and our `run` lasts until it has ended, since it has the same stdout.
      local argv = lua(([=[
        local lua = require("spec.support.children").lua
        local late = lua "gmp.sleep(0.2); stdout:write(#stdin:read 'a')"
        local child = assert(gmp.process.start(late, { stdout = "inherit" }))
        assert(child.stdin:write(("x"):rep(100000)))
        %s
      ]=]):format(ending))
      assert.same({ status = 0, stdout = "100000", stderr = "" }, process.run(argv))
    end
  end)

  it("is not stopped by a full pipe, in whatever order we attend to it", function()
    local data = sockets.noise(2 << 20)
    local child <close> = assert(process.start(fills_both_pipes))
    assert(child.stdin:write(data) and child.stdin:close())
    assert.equal(0, child:wait())
    assert.is_true(child.stdout:read "a" == data)
    assert.equal(300000, #child.stderr:read "a")
  end)

  it("streams more than is read ahead, in order", function()
    local child <close> = assert(process.start(lua "for n = 1, 100000 do io.write(n, '\\n') end"))
    child.stdout:setlimit(1000)
    for n = 1, 100000 do
      assert(tonumber((child.stdout:read())) == n)
    end
    assert.same({ nil, "eof" }, { child.stdout:read() })
  end)

  it("is killed from any heap, and harmlessly once it has ended", function()
    local child = assert(process.start(children.echoes))
    assert(gmp.offload(function()
      return child.stdin:write "x\n" and child.stdout:read(1) and child:kill "sigterm"
    end))
    assert.same({ 143, "TERM" }, { child:wait() })
    assert.is_true(child:kill())
    child = assert(process.start(children.echoes))
    assert(child:kill())
    assert.same({ 137, "KILL" }, { child:wait() })
  end)

  it("takes its group with it, if it leads one", function()
    local argv = children.parent "stdout:write 'up\\n'; gmp.sleep(60)"
    local child <close> = assert(process.start(argv, { group = true }))
    assert.equal("up", child.stdout:read())
    assert(child:kill())
    child.stdout:settimeout(support.timeout)
    assert.equal("", child.stdout:read "a")
  end)

  it("takes its group with it though it has exited, and is then reaped", function()
    for _, method in ipairs { "kill", "close" } do
      local listener <close> = assert(gmp.net.listen("tcp", "127.0.0.1:0"))
      local dials = "HELD = gmp.net.dial('tcp', %q); HELD:write '!'; gmp.sleep(%d)"
      local orphan = lua(dials:format(listener:addr(), 2 * support.timeout))
      local argv = children.parent("os.exit(3)", orphan)
      local child = assert(process.start(argv, { group = true }))
      -- This connection ends only once the orphan is gone.
      local witness <close> = assert(listener:accept())
      assert.equal("!", witness:read(1)) -- Wine may leave its socket open if it is killed sooner.
      assert.equal(3, child:wait())
      assert(child[method](child))
      witness:settimeout(support.timeout)
      local _, why = witness:read(1)
      assert(why == "eof" or why == "Connection reset by peer", why)
      assert(child:close())
      assert.same({ 3, true }, { child:wait(), is_gone(child.pid) })
    end
  end)

  it("is reaped, as a leader, once it is forgotten #linux", function()
    support.check [[
      local child = assert(gmp.process.start({ "true" }, { group = true }))
      local folder = "/proc/" .. child.pid
      assert(child:wait() == 0 and gmp.fs.exists(folder))
      child = nil
      repeat collectgarbage() until not gmp.fs.exists(folder)
    ]]
  end)

  it("can be a script that has just been written, while others start #posix", function()
    support.program "fresh_scripts"
  end)

  it("leaves no zombie, whether it is closed or forgotten", function()
    local child = assert(process.start(children.echoes))
    assert(child:close() and child:close())
    assert.is_true(is_gone(child.pid))
    check [[
      local pid = gmp.process.start(children.echoes).pid
      collectgarbage()
      -- The deadlock comes to light once the child, whose input has ended, is reaped.
      local never = gmp.chan()
      assert(select(2, pcall(never.recv, never)):find "deadlock")
      assert(children.is_gone(pid))
    ]]
  end)

  it("is no deadlock to wait for, and does not keep the script from ending", function()
    check [[
      local quiet = { stdin = "null", stdout = "null", stderr = "null" }
      assert(gmp.process.start(children.lua "gmp.sleep(0.05)", quiet):wait() == 0)
      LEFT = gmp.process.start(children.echoes)
      gmp.go(LEFT.wait, LEFT)
      gmp.yield()
    ]]
  end)

  it("says so if the host has taken its status #posix", function()
    local output = support.check [[
      require("host_signals").handle("CHLD", "ignore")
      print(gmp.process.run { "true" })
    ]]
    assert.matches("^nil\tthe host has taken the exit status", output)
  end)

  it("leaks no descriptor, and fails cleanly without them #linux", function()
    support.check [[
      -- A poller, and the watcher's pipe, may open at any time. A leak grows with each round.
      local ROUNDS, limit = 20, require("system_calls").limit_descriptors
      collectgarbage "stop"
      assert(gmp.process.run { "true" })
      local before = #gmp.fs.list "/proc/self/fd"
      for _ = 1, ROUNDS do
        assert(gmp.process.run({ "cat" }, { stdin = "x", cwd = "/" }))
        assert(not gmp.process.run { "no-such-program" })
        for most = 3, math.huge do
          limit(most)
          local result, reason, errno = gmp.process.run { "true" }
          assert(result or errno == 24, reason)
          if result then break end
        end
        limit(before + 100)
      end
      assert(#gmp.fs.list "/proc/self/fd" < before + ROUNDS)
    ]]
  end)
end)
