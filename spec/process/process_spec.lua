local fs = require "gmp.fs"
local gmp = require "gmp"
local process = require "gmp.process"
local sockets = require "spec.support.sockets"
local support = require "spec.support"

local function shell(text)
  return { "sh", "-c", text }
end

--- A zombie still has its folder.
local function is_gone(pid)
  return not fs.exists("/proc/" .. pid)
end

describe("process.run", function()
  it("gives the status and both outputs", function()
    local result = process.run(shell "echo out; echo err >&2; exit 3")
    assert.same({ status = 3, stdout = "out\n", stderr = "err\n" }, result)
    result = process.run(shell "kill -TERM $$")
    assert.same({ status = 143, signal = "TERM", stdout = "", stderr = "" }, result)
  end)

  it("passes arguments as text, with no shell", function()
    local result = process.run { "printf", "[%s]", "$HOME; *", "", "two words", 7, "" }
    assert.equal("[$HOME; *][][two words][7][]", result.stdout)
  end)

  it("cannot deadlock on full pipes", function()
    local data = sockets.noise(3 << 20)
    local result = process.run(shell "head -c 300000 /dev/zero >&2; cat", { stdin = data })
    assert.is_true(result.stdout == data)
    assert.equal(300000, #result.stderr)
  end)

  it("survives a program that does not read its input, and gives none by default", function()
    local output = support.check(
      [[
      require("system_calls").heed_sigpipe()
      print(gmp.process.run({ "true" }, { stdin = ("x"):rep(1 << 20) }).status)
      print(#gmp.process.run({ "cat" }).stdout)
    ]],
      { stdin = "ours" }
    )
    assert.equal("0\n0\n", output)
  end)

  it("sets the folder and the environment", function()
    assert.equal("/proc\n", process.run({ "pwd" }, { cwd = "/proc" }).stdout)
    local options = { env = { ADDED = "a=b", N = 1, GMP_BUILD = false } }
    local result = process.run(shell 'echo "$ADDED $N ${GMP_BUILD-unset} $LUA_CPATH"', options)
    assert.equal("a=b 1 unset " .. os.getenv "LUA_CPATH" .. "\n", result.stdout)
    assert.equal("A=\n", process.run({ "env" }, { clear_env = true, env = { A = "" } }).stdout)
    assert.equal("", process.run({ "env" }, { clear_env = true }).stdout)
  end)

  it("redirects streams", function()
    local both = shell "echo out; echo err >&2"
    assert.same({ status = 0, stdout = "out\nerr\n" }, process.run(both, { stderr = "stdout" }))
    assert.same({ status = 0, stderr = "err\n" }, process.run(both, { stdout = "null" }))
    local log <close> = support.temporary "skipped\nkept\n"
    local input <close> = assert(fs.open(log.path))
    assert.equal("skipped", input:read())
    assert.equal("kept\n", process.run({ "cat" }, { stdin = input }).stdout)
    local output <close> = assert(fs.open(log.path, "w")):write "before\n"
    assert(process.run(both, { stdout = output, stderr = output }))
    assert.equal("before\nout\nerr\n", fs.read(log.path))
    local swapped = support.run [[
      local crossed = { stdout = io.stderr, stderr = io.stdout }
      gmp.process.run({ "sh", "-c", "echo out; echo err >&2" }, crossed)
      gmp.process.run({ "echo", "ours" }, { stdout = "inherit" })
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
    assert.same({ nil, "/no-such-folder" .. missing, 2 }, { process.run({ "true" }, options) })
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
    local folder = assert(fs.tempdir())
    local _ <close> = gmp.defer(fs.remove, folder, { recursive = true })
    assert(process.run({ "mkfifo", "pid" }, { cwd = folder }))
    local task = gmp.task(process.run, shell "echo $$ >pid; exec sleep 30", { cwd = folder })
    local pid = tonumber(fs.read(folder .. "/pid"))
    task:cancel()
    assert.is_true(gmp.canceled(select(2, pcall(task.wait, task))))
    assert.is_true(is_gone(pid))
  end)

  it("stops at its timeout and at its limit", function()
    assert.same({ nil, "timeout" }, { process.run({ "sleep", "30" }, { timeout = "10ms" }) })
    assert.same({ nil, "too long" }, { process.run(shell "exec yes >&2", { limit = 100000 }) })
  end)

  it("runs many at once, in any heap, with few threads", function()
    support.check [[
      gmp.config { max_threads = 2 }
      local children = {}
      for i = 1, 20 do children[i] = assert(gmp.process.start { "cat" }) end
      local group = gmp.group()
      for i = 1, 20 do
        group:spawn(function()
          assert(gmp.process.run({ "cat" }, { stdin = "n" .. i }).stdout == "n" .. i)
        end)
      end
      group:wait()
      for _, child in ipairs(children) do assert(child.stdin:close() and child:wait() == 0) end
    ]]
  end)
end)

describe("a child", function()
  it("inherits no descriptor", function()
    local leaky <close> = assert(io.open "/dev/null")
    assert(leaky)
    assert.equal("0\n1\n2\n", process.run(shell "ls /proc/$$/fd; true").stdout)
  end)

  it("inherits no blocked or ignored signal", function()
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
    local child <close> = assert(process.start { "cat" })
    local reader = sockets.begin(child.stdout.read, child.stdout)
    assert.same({ nil, "timeout" }, { child:wait(0) })
    assert.is_false(gmp.timeout(0.001, child.wait, child))
    assert(child.stdin:write "hello\n")
    assert.equal("hello", reader:wait())
    assert(child.stdin:shutdown())
    assert.same({ 0 }, { child:wait() })
    assert.same({ 0 }, { child:wait() })
  end)

  it("is not stopped by a full pipe, in whatever order we attend to it", function()
    local data = sockets.noise(2 << 20)
    local child <close> = assert(process.start(shell "head -c 300000 /dev/zero >&2; cat"))
    assert(child.stdin:write(data) and child.stdin:close())
    assert.equal(0, child:wait())
    assert.is_true(child.stdout:read "a" == data)
    assert.equal(300000, #child.stderr:read "a")
  end)

  it("streams more than is read ahead, in order", function()
    local child <close> = assert(process.start { "seq", "100000" })
    child.stdout:setlimit(1000)
    for n = 1, 100000 do
      assert(tonumber((child.stdout:read())) == n)
    end
    assert.same({ nil, "eof" }, { child.stdout:read() })
  end)

  it("is killed from any heap, and harmlessly once it has ended", function()
    local child = assert(process.start { "cat" })
    assert(gmp.offload(function()
      return child.stdin:write "x" and child.stdout:read(1) and child:kill "sigterm"
    end))
    assert.same({ 143, "TERM" }, { child:wait() })
    assert.is_true(child:kill())
    child = assert(process.start { "cat" })
    assert(child:kill())
    assert.same({ 137, "KILL" }, { child:wait() })
  end)

  it("takes its group with it, if it leads one", function()
    local child <close> = assert(process.start(shell "sleep 30 & echo up; wait", { group = true }))
    assert.equal("up", child.stdout:read())
    assert(child:kill())
    assert.equal("", child.stdout:read "a")
  end)

  it("takes its group with it though it has exited, and is then reaped", function()
    for _, method in ipairs { "kill", "close" } do
      -- The pipe of `witness` ends only once the orphan, which has it as its stdout, is gone.
      local folder = assert(fs.tempdir())
      local _ <close> = gmp.defer(fs.remove, folder, { recursive = true })
      assert(process.run { "mkfifo", folder .. "/pipe" })
      local witness <close> = assert(fs.open(folder .. "/pipe"))
      local output = assert(fs.open(folder .. "/pipe", "w"))
      local child =
        assert(process.start(shell "sleep 60 & exit 3", { group = true, stdout = output }))
      assert(output:close())
      assert.equal(3, child:wait())
      assert(child[method](child))
      assert.same({ true, "" }, { gmp.timeout(support.timeout, witness.read, witness, "a") })
      assert(child:close())
      assert.same({ 3, true }, { child:wait(), is_gone(child.pid) })
    end
  end)

  it("is reaped, as a leader, once it is forgotten", function()
    support.check [[
      local child = assert(gmp.process.start({ "true" }, { group = true }))
      local folder = "/proc/" .. child.pid
      assert(child:wait() == 0 and gmp.fs.exists(folder))
      child = nil
      repeat collectgarbage() until not gmp.fs.exists(folder)
    ]]
  end)

  it("can be a script that has just been written, while others start", function()
    support.program "fresh_scripts"
  end)

  it("leaves no zombie, whether it is closed or forgotten", function()
    local child = assert(process.start { "cat" })
    assert(child:close() and child:close())
    assert.is_true(is_gone(child.pid))
    support.check [[
      local pid = gmp.process.start({ "cat" }).pid
      collectgarbage()
      -- The deadlock comes to light once the child, whose input has ended, is reaped.
      local never = gmp.chan()
      assert(select(2, pcall(never.recv, never)):find "deadlock")
      assert(not gmp.fs.exists("/proc/" .. pid))
    ]]
  end)

  it("is no deadlock to wait for, and does not keep the script from ending", function()
    support.check [[
      local quiet = { stdin = "null", stdout = "null", stderr = "null" }
      assert(gmp.process.start({ "sleep", "0.05" }, quiet):wait() == 0)
      LEFT = gmp.process.start { "cat" }
      gmp.go(LEFT.wait, LEFT)
      gmp.yield()
    ]]
  end)

  it("says so if the host has taken its status", function()
    local output = support.check [[
      require("host_signals").handle("CHLD", "ignore")
      print(gmp.process.run { "true" })
    ]]
    assert.matches("^nil\tthe host has taken the exit status", output)
  end)

  it("leaks no descriptor, and fails cleanly without them", function()
    support.check [[
      assert(gmp.process.run { "true" })
      local before = #gmp.fs.list "/proc/self/fd"
      collectgarbage "stop"
      for _ = 1, 5 do
        assert(gmp.process.run({ "cat" }, { stdin = "x", cwd = "/" }))
        assert(not gmp.process.run { "no-such-program" })
      end
      assert(#gmp.fs.list "/proc/self/fd" == before)
      require("system_calls").limit_descriptors(before + 2)
      assert(select(3, gmp.process.run { "true" }) == 24)
      assert(#gmp.fs.list "/proc/self/fd" == before)
    ]]
  end)
end)
