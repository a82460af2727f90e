-- gmp gives no script more power than its host did.
local support = require "spec.support"
local utils = require "pl.utils"

--- `everywhere(f, ...)` calls `f` in each kind of new heap. `fails` checks an error.
local tools = [[
  local function everywhere(f, ...)
    gmp.offload(f, ...)
    gmp.offload(gmp.offload, gmp.offload, f, ...)
    local pool <close> = gmp.pool { size = 1 }
    pool:run(f, ...)
  end
  local function fails(pattern, f, ...)
    local ok, message = pcall(f, ...)
    assert(not ok and message:find(pattern), tostring(message))
  end
]]

--- Runs `host` and then `script`, twice: gmp is loaded before `host`, and then after it.
local function either_order(host, script)
  local outputs = {}
  for i, opening in ipairs { "local gmp = require 'gmp' %s", "%s local gmp = require 'gmp'" } do
    local file <close> = support.temporary(opening:format(host) .. "\n" .. tools .. script)
    outputs[i] = support.succeeded(support.execute { support.lua, file.path })
  end
  assert.equal(outputs[1], outputs[2])
  return outputs[1]
end

local function check(script)
  return support.check(tools .. script)
end

describe("a standard function that the host replaced", function()
  it("crosses to every new heap", function()
    either_order(
      [[os.execute = function() error "no programs" end]],
      [[everywhere(function() fails("no programs", os.execute, "true") end)]]
    )
  end)

  it("can call the original that it captured, and one that the host removed", function()
    either_order(
      [[do
        local open, getenv = io.open, os.getenv
        os.getenv = nil
        io.open = function(path) return path == "LICENSE" and open(path), getenv "GMP_BUILD" end
      end]],
      [[everywhere(function()
        local file, build = io.open "LICENSE"
        assert(io.type(file) and build and not io.open "README.md" and not os.getenv)
      end)]]
    )
  end)

  it("wraps the original once, whichever way a function that uses it travels", function()
    local output = either_order(
      [[do local raw = print; print = function(...) raw("log", ...) end end]],
      [[everywhere(function() print "new" end)
        everywhere(function() load "print 'loaded'" () end)
        gmp.offload(function() return load "print 'back'" end)()]]
    )
    assert.equal(("log\tnew\n"):rep(3) .. ("log\tloaded\n"):rep(3) .. "log\tback\n", output)
  end)

  it("may wrap one that is a closure, or that gmp replaces too", function()
    either_order(
      [[do
        local random, wrap, real = math.random, coroutine.wrap, require
        math.random = function() return random(7, 7) end
        coroutine.wrap = function(f) return wrap(f), "wrapped" end
        require = function(name) return name == "probe" and "denied" or real(name) end
      end]],
      [[everywhere(function()
        local step, mark = coroutine.wrap(math.random)
        assert(step() == 7 and mark == "wrapped")
        assert(_G.require "probe" == "denied" and _G.require "spec.support.shapes")
      end)]]
    )
  end)

  it("reads its variables as they are when each heap starts", function()
    check [[
      local unlocked = true
      os.execute = function() return unlocked end
      local function ask() return os.execute() end
      assert(gmp.offload(ask) == true)
      unlocked = false
      assert(gmp.offload(ask) == false)]]
  end)

  it("is absent if it cannot cross and reaches files, programs or code", function()
    check(assert(utils.readfile "spec/programs/guards_absent.lua"))
  end)

  it("is absent if its module does not load in the new heap", function()
    check [[
      local policy = {}
      package.loaded.policy = policy
      os.execute = function() return policy.verdict end
      everywhere(function() fails("os.execute is absent.*module 'policy'", os.execute) end)]]
  end)

  it("is the standard one again if it cannot cross and is harmless", function()
    local output = either_order(
      [[local lines = {}
        local function record(line) lines[#lines + 1] = line end
        print, io.write, os.time, debug.traceback = record, record, record, record]],
      [[print "kept"
        assert(lines[1] == "kept")
        everywhere(function() _G.print(math.type(os.time()), debug.traceback(io) == io) end)]]
    )
    assert.equal(("integer\ttrue\n"):rep(3), output)
  end)

  it("gives way to the opener's, which finds the original", function()
    check [[
      local keeper = require "keeper"
      keeper.guard_open()
      keeper.set_opener "guards"
      everywhere(function() assert(not io.open(os.getenv "GMP_STDERR", "w"):write "x") end)]]
  end)

  it("is followed when a new heap is the one that replaces or removes it", function()
    check [[
      local pool <close> = gmp.pool { size = 1, init = function()
        os.execute, io.popen = function() return "guarded" end, nil
      end }
      pool:run(everywhere, function() assert(os.execute "true" == "guarded" and not io.popen) end)]]
  end)

  it("cannot be had by giving a new heap its name", function()
    check [[
      os.execute = require("keeper").refuser()
      local guard = os.execute
      string.rep = function(command) return guard(command) end
      everywhere(function() fails("os.execute is absent", string.rep, "true") end)
      os.execute = tostring
      everywhere(function() assert(os.execute "true" == "true") end)]]
  end)

  it("is not handed back as the original by a heap that has that", function()
    check [[
      local count = 0
      rawset = function() count = count + 1 end
      assert(gmp.offload(function() return _G.rawset end) == rawset)]]
  end)

  it("is not seen as the original by a module that its replacement loads", function()
    check [[
      package.preload.early = function() return { ran = pcall(os.execute, "exit") } end
      local early = require "early"
      os.execute = function() error "no programs" end
      string.rep = function() return early.ran end
      everywhere(function() assert(string.rep() == false) end)]]
  end)
end)

describe("a library that the host swapped for a smaller one", function()
  it("is the smaller one in a new heap, and when it comes back", function()
    check [[
      local small = { time = os.time }
      os, require, package = small, nil, nil
      everywhere(function() assert(_G.os.time and not _G.os.execute) end)
      assert(gmp.offload(function() return _G.os end) == small)
      fails("no such field", gmp.offload, function()
        _G.os.execute = ("x"):gmatch "."
        return _G.os.execute
      end)
      local task = gmp.group():spawn(function() return _G.os end)
      os = nil
      fails("no 'require'", task.wait, task)]]
  end)

  it("does not lead to the searchers or their paths", function()
    either_order(
      [[package.loaded.package = {}; package = package.loaded.package]],
      [[everywhere(function()
        assert(not (package.searchers or package.loadlib or package.preload or package.loaded))
        package.cpath, package.path = "", ""
      end)]]
    )
  end)

  it("has no string method that the host removed", function()
    check [[
      string.dump = nil
      string, package.loaded.string = nil
      everywhere(function() assert(("").rep and not ("").dump) end)]]
  end)
end)

describe("package.searchers", function()
  it("lacks in a new heap one that the host replaced with one that cannot cross", function()
    check [[
      local refuse = require("keeper").refuser()
      package.searchers[3], package.searchers[4] = refuse, refuse
      everywhere(function()
        fails("searchers%[3%] is absent.*opener", require, "probe")
        assert(require "spec.support.shapes")
      end)]]
  end)

  it("has the host's wrapper of one", function()
    either_order(
      [[do
        local search = package.searchers[3]
        package.searchers[3] = function(name)
          if name == "probe" then return "not on the list" end
          return search(name)
        end
      end]],
      [[everywhere(function() fails("not on the list", require, "probe") require "lpeg" end)]]
    )
  end)

  it("is whole if a tool has only added to it", function()
    check [[
      table.insert(package.searchers, 1, function() end)
      everywhere(function() assert(#package.searchers == 5 and require "probe") end)]]
  end)

  it("gets no path back that the host removed", function()
    check [[
      package.cpath = nil
      everywhere(function() fails("'package.cpath' must be a string", require, "probe") end)]]
  end)
end)

describe("gmp's own modules", function()
  local cases = {
    ["os.execute = nil"] = "process process.native signal dump_on",
    ["io.popen = function() end"] = "process process.native",
    ["os.remove = error"] = "fs fs.native",
    ["os = nil"] = "fs fs.native process process.native signal dump_on",
    ["io.open = function() end"] = "fs fs.native tls openssl net.layer nats trace profile",
    ["io = { write = io.write }"] = "fs fs.native process process.native tls openssl net.layer "
      .. "nats net socket socket.native trace profile",
    ["os.exit, os.time, print, io.write = error, error, error, error"] = "",
  }
  for host, expected in pairs(cases) do
    it(("refuse, after `%s`: %s"):format(host, expected), function()
      either_order(
        host .. ";",
        ([[
        local function look()
          local refused = {}
          for name in ("fs fs.native process process.native signal dump_on tls openssl net.layer "
              .. "nats net socket socket.native trace profile"):gmatch "%%S+" do
            local ok, message = pcall(function()
              return rawget(gmp, name) and gmp[name]() or require("gmp." .. name)
            end)
            refused[#refused + 1] = not ok and message:find "gmprt_lua_allow" and name or nil
          end
          assert(table.concat(refused, " ") == %q, table.concat(refused, " "))
        end
        everywhere(look)
        look()]]):format(expected)
      )
    end)
  end

  it("refuse when required before gmp itself, naming the line", function()
    local script <close> = support.temporary "os.execute = nil\nrequire 'gmp.process'"
    assert.matches(
      ":2: gmp.process is not available: the host has removed or replaced os.execute, "
        .. 'and has not called gmprt_lua_allow(L, "gmp.process")',
      support.execute({ support.lua, script.path }).stderr,
      1,
      true
    )
  end)

  it("work once the host allows them, in new heaps too", function()
    check [[
      local keeper, speaks = require "keeper", require("spec.support.children").speaks
      os.execute = nil
      local function run() assert(gmp.process.run(speaks).stdout == "out\n") end
      fails("not available", run)
      keeper.allow "gmp.process"
      run()
      everywhere(run)
      fails("not available", require, "gmp.signal")
      fails("cannot allow 'process': use gmp.fs", keeper.allow, "process")]]
  end)

  it("stay, in new heaps too, if the host loaded them first", function()
    check [[
      require "gmp.fs"
      io = nil
      everywhere(function() assert(gmp.fs.exists ".") end)]]
  end)

  it("refuse in a heap whose opener guards their counterparts", function()
    check [[
      require "gmp.fs"
      require("keeper").set_opener "guards"
      everywhere(function() fails("not available", require, "gmp.fs") end)]]
  end)

  it("leave the host's C code able to wait for a descriptor", function()
    check [[
      local fd = gmp.fs.stdout:fd()
      io = nil
      assert(require("keeper").wait_writable(fd))
      fails("not available", require, "gmp.net")]]
  end)

  it("leave GMPDEBUG able to record", function()
    local trace <close> = support.temporary()
    local script <close> = support.temporary "io = nil; require('gmp').run(function() end)"
    local env = { GMPDEBUG = "trace=" .. trace.path }
    support.succeeded(support.execute({ support.lua, script.path }, { env = env }))
    assert.matches("traceEvents", require("pl.utils").readfile(trace.path))
  end)
end)

describe("a tool", function()
  it("such as this test runner leaves new heaps whole, even with spies", function()
    local gmp = require "gmp"
    local _ <close> = gmp.defer(mock.revert, stub(os, "time"))
    assert.is_true(
      gmp.offload(
        load [[
      return os.time() > 0 and require "spec.support.shapes" and require("gmp").fs.exists "."]]
      )
    )
  end)

  it("that forbids undefined globals does too", function()
    either_order(
      [[require "pl.strict"]],
      [[everywhere(function() assert(gmp.fs.exists "." and gmp.process.pid) end)]]
    )
  end)

  it("that wraps coroutines and os.exit to measure coverage does too", function()
    either_order(
      [[do
        local create, exit, saved = coroutine.create, os.exit, false
        local function hook() end
        coroutine.create = function(f)
          local thread = create(f)
          debug.sethook(thread, hook, "l")
          return thread
        end
        os.exit = function(...) saved = true; exit(...) end
      end]],
      [[everywhere(function()
        assert(type((debug.gethook(coroutine.create(print)))) == "function")
        assert(gmp.fs and gmp.signal and gmp.process)
      end)]]
    )
  end)

  it("is not started again in each heap for the sake of its coroutine wrappers", function()
    local output = check [[
      package.preload.coverage = function()
        print "started"
        return { hook = function() end }
      end
      local coverage, create = require "coverage", coroutine.create
      coroutine.create = function(f)
        local thread = create(f)
        debug.sethook(thread, coverage.hook, "l")
        return thread
      end
      everywhere(function()
        assert(type((debug.gethook(coroutine.create(print)))) ~= "function")
      end)]]
    assert.equal("started\n", output)
  end)
end)

describe("an error in the host's opener", function()
  it("is raised by each call to that heap, which never runs", function()
    local output = check [[
      local keeper = require "keeper"
      keeper.set_opener "raises"
      fails("no licence", gmp.offload, print, "ran")
      for _, options in ipairs { { size = 1 }, { size = 1, init = function() print "ran" end } } do
        local pool <close> = gmp.pool(options)
        for _ = 1, 2 do fails("no licence", pool.run, pool, print, "ran") end
      end
      local errors = gmp.chan(1)
      gmp.config { on_error = function(message) errors:send(message) end }
      gmp.spawn(print, "ran")
      assert(errors:recv():find "no licence")
      keeper.set_opener "none"
      gmp.offload(print, "mended")]]
    assert.equal("mended\n", output)
  end)
end)
