-- gmprt_lua.h, through spec/modules/device.c.
local support = require "spec.support"
local utils = require "pl.utils"

local function check(source)
  return support.check("local device = require 'device'; " .. source)
end

--- Checks a body in the main goroutine, in a sibling, in one parked by yield, and in another heap.
local function everywhere(body)
  check([[local function body() ]] .. body .. [[ end
    body()
    gmp.run(body)
    gmp.offload(body)
    for _ = 1, 20 do gmp.go(gmp.sleep, math.huge) end
    gmp.yield()
    gmp.run(body)]])
end

local function imports_header()
  return assert(utils.readfile(support.build .. "/include/gmprt_imports.h"))
end

describe("a C module", function()
  it("loads gmp itself when it comes first", function()
    local source = "local ch = require('device').boxed 'hello' print(ch:recv())"
    assert.equal("hello\n", support.succeeded(support.execute { support.lua, "-e", source }))
  end)

  it("reaches every function of both headers", function()
    local imports, count = imports_header(), 0
    for _, header in ipairs { "runtime/gmprt.h", "bindings/gmprt_lua.h" } do
      for start, name in utils.readfile(header):gmatch "\n(%a[%w_ *]-)(gmprt_[%w_]+)%(" do
        if not start:find "^static" then
          count = count + 1
          assert.truthy(imports:find("X(" .. name .. ")", 1, true), name)
          assert.truthy(imports:find("#define " .. name .. " ", 1, true), name)
        end
      end
    end
    assert.is_true(count > 70)
  end)

  it("finds each function where the headers of an earlier release put it", function()
    local next_import, count = imports_header():gmatch "X%((gmprt_[%w_]+)%)", 0
    for name in assert(utils.readfile "spec/embed/released_imports.txt"):gmatch "\n(gmprt_%S+)" do
      count = count + 1
      assert.equal(name, next_import(), "a new function needs GMPRT_APPENDED, and none may move")
    end
    assert.is_true(count > 70)
  end)

  it("has its userdata cross heaps", function()
    check [[
      local function move(p) return device.point(device.x(p) + 1) end
      assert(device.x(gmp.offload(move, device.point(1))) == 2)]]
  end)

  it("reports from its own thread, without failing the script", function()
    check [[
      local reports = gmp.chan(1)
      gmp.config { on_error = function(err, origin) reports:send(err .. " in " .. origin) end }
      device.complain()
      assert(reports:recv() == "the device is on fire in the device's thread")]]
  end)
end)

describe("a host thread", function()
  it("receives and sends scalars and strings", function()
    everywhere [[
      local questions, answers = gmp.chan(), gmp.chan()
      device.relay(questions, answers)
      for _, v in ipairs { 1, 2.0, true, false, "", "a\0b", ("x"):rep(255), ("y"):rep(1e5) } do
        questions:send(v)
        local got = answers:recv()
        assert(got == v and math.type(got) == math.type(v))
      end
      questions:close()
      assert(select(2, answers:recv()) == "closed")]]
  end)

  it("reads the fields of tables and the payloads of userdata", function()
    check [[
      local questions, answers = gmp.chan(1), gmp.chan()
      questions:send { want = "early", early = "buffered before C saw the channel" }
      device.relay(questions, answers)
      assert(answers:recv() == "buffered before C saw the channel")
      local function ask(v) questions:send(v) return answers:recv() end
      local long = ("z"):rep(1000)
      for want, expected in pairs { 10, "b", [9] = 0.5, on = false, long = long, gone = "nothing",
                                    inner = "invalid argument" } do
        local t = { 10, "b", [9] = 0.5, on = false, long = long, inner = {}, want = want }
        assert(ask(t) == expected, want)
        assert(ask(gmp.const(t)) == expected, want)
      end
      assert(ask(print) == "invalid argument")
      assert(ask(device.point(7)).x == 7)
      questions:close()
      answers:recv()
      assert(device.live() == 0)]]
  end)

  it("is held back by a full channel, which has methods and crosses heaps", function()
    check [[
      local counter = device.counter(4)
      while counter:sent() < 4 do gmp.yield() end
      assert(#counter == 4 and counter:cap() == 4 and counter:sent() == 4)
      assert(select(2, gmp.select { gmp.chan(), counter }) == 1)
      assert(gmp.offload(function() counter:stop() return counter:recv() end) == 2)
      assert(rawequal(device.same(counter), counter))
      local _, err = pcall(counter.sent, gmp.chan())
      assert(err:find "device.counter expected, got gmp.chan", err)
      counter = nil
      while device.live() > 0 do collectgarbage() gmp.yield() end]]
  end)

  it("is no deadlock while it holds a channel, and is one afterwards", function()
    check [[
      local questions, answers = gmp.chan(), gmp.chan()
      device.relay(questions, answers)
      for i = 1, 100 do
        questions:send(i)
        assert(answers:recv() == i)
      end
      questions:close()
      local _, err = pcall(answers.recv, gmp.chan())
      assert(tostring(err):find "deadlock", err)]]
  end)

  it("cannot be given a channel whose values cannot be copied", function()
    check [[
      local ch = gmp.chan(1)
      ch:send { file = io.stdout }
      assert(not pcall(device.same, ch))
      assert(ch:recv().file == io.stdout)]]
  end)
end)

describe("a ticket", function()
  it("parks only its goroutine until it is completed or failed", function()
    everywhere [[
      local answers, outcomes = gmp.chan(), gmp.chan()
      gmp.go(function() answers:send { n = 1 } end)
      assert(device.ask(answers, outcomes).n == 1 and outcomes:recv())
      gmp.go(function() answers:close() end)
      local value, reason = device.ask(answers, outcomes)
      assert(value == nil and reason == "no answer" and outcomes:recv())]]
  end)

  it("times out or is canceled, and its supplier is told", function()
    everywhere [[
      local answers, outcomes = gmp.chan(), gmp.chan()
      assert(select(2, device.ask(answers, outcomes, "1ms")) == "timeout")
      answers:send "late"
      assert(outcomes:recv() == false)
      assert(gmp.timeout(0.02, device.ask, answers, outcomes) == false)
      answers:send "late"
      assert(outcomes:recv() == false)]]
  end)

  it("never loses a result that races its timeout", function()
    check [[
      for i = 1, 300 do
        local answers, outcomes = gmp.chan(1), gmp.chan()
        answers:send(i)
        local value = device.ask(answers, outcomes, math.random() * 1e-4)
        assert((value == i) == outcomes:recv())
      end]]
  end)
end)

describe("a C function", function()
  it("waits for a descriptor", function()
    everywhere [[
      local reader, writer = device.pipe()
      assert(device.wait(reader, 0) == "timeout" and device.wait(reader, "1ms") == "timeout")
      assert(gmp.timeout(0.001, device.wait, reader) == false)
      gmp.go(device.write, writer, "x")
      assert(device.wait(reader) == "ready")
      assert(device.wait(9999) == "Bad file descriptor")]]
  end)

  it("blocks in gmprt.h while its siblings run", function()
    everywhere [[
      local ch = gmp.chan()
      gmp.go(function() ch:send { "from a sibling" } end)
      assert(device.recv(ch)[1] == "from a sibling")
      assert(gmp.timeout(0.001, device.recv, ch) == false)
      assert(gmp.timeout(0.001, function()
        gmp.go(function() ch:send(1) end)
        device.recv(ch)
        while true do end
      end) == false)]]
  end)

  it("has a blocking call made on another thread", function()
    everywhere [[
      local reader, writer = device.pipe()
      gmp.go(device.write, writer, "x")
      local byte, count = device.read(reader)
      assert(byte == "x" and count == 1)
      assert(select(2, device.read(reader, { timeout = "1ms" })) == "timeout")
      device.write(writer, "y")
      while device.live() > 0 do gmp.sleep(0.001) end
      assert(select(2, pcall(device.read, reader, { timout = 1 })):find "unknown option")]]
  end)
end)
