local gmp = require "gmp"
local graphs = require "spec.support.graphs"
local helpers = require "spec.support.values"
local support = require "spec.support"

local echo, refuses = helpers.echo, helpers.refuses

describe("a copy", function()
  it("keeps booleans, integers and floats apart and exact", function()
    for _, value in ipairs { true, false, 0, math.mininteger, math.maxinteger, 1.0, 0.1, -1 / 0 } do
      local copy = echo({ value })[1]
      assert.equal(value, copy)
      assert.equal(tostring(value), tostring(copy))
    end
    assert.equal(-1 / 0, 1 / echo(-0.0))
    local nan = echo(0 / 0)
    assert.is_true(nan ~= nan)
  end)

  it("keeps nils among arguments and results", function()
    assert.same({ n = 4, [2] = "x" }, table.pack(echo(nil, "x", nil, nil)))
    assert.equal(0, select("#", echo()))
  end)

  it("keeps thousands of arguments", function()
    local list = {}
    for i = 1, 5000 do
      list[i] = { i }
    end
    assert.same(list, { echo(table.unpack(list)) })
  end)

  it("keeps strings of any length and content", function()
    for _, length in ipairs { 0, 1, 40, 41, 254, 255, 256, 257, 70000 } do
      local text = ("\0\255a"):rep(length):sub(1, length)
      assert.equal(text, echo(text))
      assert.same({ [text] = text }, echo { [text] = text })
    end
  end)

  it("keeps a string of 64 MB", function()
    local channel, text = helpers.shared_channel(), ("0123456789abcdef"):rep(4 << 20)
    channel:send(text)
    assert.is_true(text == channel:recv())
  end)

  it("holds a long string once, however often it is mentioned", function()
    local text, list = ("x"):rep(1 << 20), {}
    for i = 1, 1000 do
      list[i] = text
    end
    local kilobytes = gmp.offload(function(copy)
      return #copy == 1000 and collectgarbage "count"
    end, list)
    assert.is_true(kilobytes < 4096)
  end)

  it("keeps light userdata", function()
    local pointer = debug.upvalueid(echo, 1)
    assert.same({ [pointer] = pointer }, echo { [pointer] = pointer })
  end)

  it("keeps sequences, holes and keys of every type", function()
    local value = { 1, 2, nil, 4, [0] = "zero", [-1] = 1, [2.5] = 2, [true] = 3, [false] = false }
    assert.same(value, echo(value))
    local key, entry = next(echo { [{ "key" }] = { "entry" } })
    assert.same({ { "key" }, { "entry" } }, { key, entry })
  end)

  it("keeps cycles and shared parts, also between arguments", function()
    local part = {}
    local whole = { left = part, right = part, [part] = true }
    part.whole = whole
    local copy, part_copy = echo(whole, part)
    assert.is_false(rawequal(whole, copy))
    assert.equal(part_copy, copy.left)
    assert.equal(part_copy, copy.right)
    assert.equal(copy, part_copy.whole)
    assert.is_true(copy[part_copy])
  end)

  it("is not bound by any stack", function()
    local depth = support.sanitizer and 100000 or 600000
    local channel, list = helpers.shared_channel(), nil
    for _ = 1, depth do
      list = { list }
    end
    channel:send(list)
    local count, node = 0, channel:recv()
    while node do
      count, node = count + 1, node[1]
    end
    assert.equal(depth, count)
  end)

  it("is raw, and calls no metamethod", function()
    local function fail()
      error "called"
    end
    local guard = { __index = fail, __newindex = fail, __pairs = fail, __metatable = "locked" }
    local copy = echo(setmetatable({ 1, x = 2 }, guard))
    assert.same({ 1, 2, "locked" }, { rawget(copy, 1), rawget(copy, "x"), getmetatable(copy) })
  end)

  it("is weak if the original is", function()
    assert.is_true(gmp.offload(function(copy)
      collectgarbage()
      return copy[1] == nil
    end, setmetatable({ {} }, { __mode = "v" })))
  end)

  it("is not finalized, though what its heap makes with its class is", function()
    local finalized = gmp.chan(10)
    local Class = {}
    function Class.__gc(self)
      finalized:trysend(self.name)
    end
    local original = setmetatable({ name = "copy" }, Class)
    gmp.offload(function(holder)
      holder[1] = nil
      setmetatable({ name = "own" }, Class)
      collectgarbage()
    end, { original })
    original.name = "original"
    assert.same({ "own", 0 }, { finalized:recv(0), #finalized })
  end)

  it("has the length of its original, whatever the holes", function()
    for _ = 1, 500 do
      local list = math.random(2) == 1 and {} or table.pack(table.unpack({}, 1, math.random(40)))
      for _ = 1, math.random(40) do
        list[math.random(40)] = math.random(4) > 1 or nil
      end
      local channel = helpers.shared_channel()
      channel:send(list)
      local copy = channel:recv()
      assert.same({ list, #list }, { copy, #copy })
    end
  end)

  it("is of data, whatever the keys", function()
    local pool <close> = gmp.pool { size = 1 }
    for _, value in ipairs { 1, "text", true, { "a list" } } do
      local data = { __index = value, __call = value, __gc = value, count = 0 }
      for round = 1, 3 do
        local changed = pool:run(function(copy)
          copy.count = copy.count + 1
          return copy
        end, data)
        assert.same({ round - 1, round }, { data.count, changed.count })
        data.count = round
      end
    end
  end)

  it("has the same gmp objects, with one handle to each", function()
    local channel, group = gmp.chan(), gmp.waitgroup()
    local copy = echo { channel, group, [channel] = 1 }
    assert.is_true(rawequal(channel, copy[1]) and rawequal(group, copy[2]))
    assert.equal(1, copy[channel])
  end)

  it("has the same cancellation error", function()
    local canceled
    gmp.timeout(0.001, function()
      canceled = select(2, pcall(gmp.sleep, 10))
    end)
    assert.is_true(gmp.offload(gmp.canceled, canceled))
    assert.is_true(gmp.canceled(echo({ canceled })[1]))
  end)

  it("has the shape of any random value, there and back", function()
    for _ = 1, 150 do
      local tables = graphs.make(math.random, math.random(300))
      graphs.compare(tables, echo(tables))
    end
  end)
end)

describe("a value that cannot cross", function()
  local channel = helpers.shared_channel()
  local function send(value)
    channel:send(value)
  end

  it("raises in the sender, with its path, and nothing is sent", function()
    local message = { items = { 1, 2, { handle = io.stdout } } }
    refuses({ "transfer_spec.lua:", "msg.items[3].handle", "userdata (FILE*)" }, send, message)
    assert.equal(0, #channel)
  end)

  it("is named for what it is", function()
    refuses("msg to another heap: it is a coroutine", send, coroutine.create(print))
    refuses("msg[1] to another heap: it is a C function", send, { ("x"):gmatch "x" })
  end)

  it("is found behind any kind of key", function()
    local bad = io.stdout
    refuses('msg["a b\\010"][true][1.5]', send, { ["a b\n"] = { [true] = { [1.5] = bad } } })
    refuses("msg.set.<key>", send, { set = { [bad] = true } })
    refuses("msg[<table>]", send, { [{}] = bad })
    refuses("msg.<metatable>.log", send, setmetatable({}, { log = bad }))
    refuses("msg.config.log", send, { config = gmp.const { log = bad } })
    assert.is_true(#refuses('xxx..."]', send, { [("x"):rep(1e5)] = bad }) < 400)
  end)

  it("is named among arguments", function()
    refuses("args[2].file", gmp.spawn, print, 1, { file = io.stdout })
  end)

  it("has a short path however deep it lies", function()
    local list = { last = io.stdout }
    for _ = 1, 10000 do
      list = { next = list }
    end
    assert.is_true(#refuses({ "msg.<...>.next", ".next.last" }, send, list) < 400)
  end)
end)

describe("a module", function()
  local shapes = require "spec.support.shapes"

  it("arrives as the other heap's own, without its state", function()
    shapes.square(1)
    local is_own, made = gmp.offload(function(message)
      shapes.square(1)
      return message.module == require "spec.support.shapes", shapes.made()
    end, { module = shapes })
    assert.same({ true, 1 }, { is_own, made })
    assert.equal(shapes, echo(shapes))
  end)

  it("sends its functions and classes by name", function()
    local area, is_own = gmp.offload(function(square)
      return square:area(), getmetatable(square) == require("spec.support.shapes").Square
    end, shapes.square(3))
    assert.same({ 9, true }, { area, is_own })
    for _, value in ipairs { shapes.square, shapes.Square, string.rep, print, gmp.chan, _G, gmp } do
      assert.equal(value, echo(value))
    end
  end)

  it(
    "sends its other tables as the receiver's own while they are alike, and else as copies",
    function()
      local function look(defaults)
        return defaults == shapes.defaults, defaults.sides
      end
      assert.same({ true, 4 }, { gmp.offload(look, shapes.defaults) })
      shapes.defaults.sides = 5
      local _ <close> = gmp.defer(rawset, shapes.defaults, "sides", 4)
      assert.same({ false, 5 }, { gmp.offload(look, shapes.defaults) })
    end
  )

  it("is known as soon as it is loaded, even if it holds only data", function()
    support.check [[
      package.preload.settings = function() return { level = 1 } end
      local channel = gmp.offload(function(c) return c end, gmp.chan(1))
      channel:send {}
      channel:recv()
      channel:send { require "settings" }
      assert(channel:recv()[1] == require "settings")
    ]]
  end)

  it("is known when it was loaded behind gmp's back, and forgotten when unloaded", function()
    support.check [[
      gmp.offload(function() end)
      local shapes = dofile "spec/support/shapes.lua"
      package.loaded["spec.support.shapes"] = shapes
      local function is_own(made) return made == require("spec.support.shapes").made end
      assert(gmp.offload(is_own, shapes.made))
      shapes.square(1)
      assert(select(2, pcall(gmp.offload, shapes.made)):find "made.count")
      local data = { 1 }
      package.loaded.data = data
      assert(not pcall(gmp.offload, function() return data end))
      package.loaded.data = nil
      assert(gmp.offload(function(t) return t[1] end, data) == 1)
    ]]
  end)

  it("does not lend its name to what the script puts in it", function()
    support.check [[
      local shapes = require "spec.support.shapes"
      function shapes.made() return "patched" end
      function string.shout(s) return s:upper() end
      assert(gmp.offload(shapes.made) == "patched")
      assert(gmp.offload(string.shout, "a") == "A")
    ]]
  end)

  it("of Lua's or gmp's own is not known by an alias", function()
    support.check [[
      for i = 1, 100 do package.loaded["alias" .. i] = i % 2 == 0 and math or gmp end
      assert(gmp.offload(function() return gmp.canceled(1) or math.abs(-1) end) == 1)
    ]]
  end)

  it("is loaded to the end by a receiver that times out meanwhile, so nothing is lost", function()
    support.check [[
      package.preload.slow = function()
        gmp.sleep(0.05)
        return {}
      end
      local channel = gmp.chan(1)
      gmp.offload(function() channel:send(require "slow") end)
      local received
      gmp.timeout(0.025, function() received = channel:recv() end)
      assert((received or channel:recv(0)) == require "slow")
    ]]
  end)

  it("is named when the receiver cannot load it", function()
    local result = support.run [[
      package.loaded.phantom = {}
      gmp.offload(print, package.loaded.phantom)
    ]]
    assert.matches("module 'phantom', which this heap cannot load", result.stderr, 1, true)
  end)

  it("still names a standard function that was taken before gmp wrapped it", function()
    local script <close> = support.temporary [[
      local wrap, require = coroutine.wrap, require
      local gmp = require "gmp"
      local function three() return require("math").pi // 1 end
      print(gmp.offload(function() return wrap(three)() end))
    ]]
    assert.equal("3.0\n", support.succeeded(support.execute { support.lua, script.path }))
  end)
end)

describe("a const table, class or metatable", function()
  local function new_class()
    local Point = {}
    Point.__index = Point
    function Point.new(x)
      return setmetatable({ x = x }, Point)
    end
    function Point.__add(a, b)
      return Point.new(a.x + b.x)
    end
    return Point
  end

  it("keeps its identity on the way back", function()
    local Point, config, plain = new_class(), gmp.const { depth = { 1 } }, {}
    local sum = gmp.offload(function(p)
      return p + Point.new(2)
    end, Point.new(1))
    assert.same({ 3, true }, { sum.x, getmetatable(sum) == Point })
    assert.equal(config, echo(config))
    assert.equal(plain, getmetatable(echo(setmetatable({}, plain))))
  end)

  it("is copied once for each heap, however often that collects", function()
    local Point, config = new_class(), gmp.const { {} }
    local inbox, outbox = gmp.chan(), gmp.chan()
    gmp.spawn(function()
      local visits = setmetatable({}, { __mode = "k" })
      for _ = 1, 3 do
        local message = inbox:recv()
        local inner = message.config[1]
        visits[inner] = (visits[inner] or 0) + 1
        outbox:send { visits[inner], getmetatable(message.point) == Point }
        message, inner = nil, nil -- luacheck: no unused
        collectgarbage()
      end
    end)
    for visit = 1, 3 do
      inbox:send { config = config, point = Point.new(visit) }
      assert.same({ visit, true }, outbox:recv(10))
    end
    inbox:close()
  end)

  it("keeps its identity through a third heap", function()
    local config = gmp.const { "setting" }
    assert.equal(
      config,
      gmp.offload(function()
        return gmp.offload(function()
          return config[1] == "setting" and config
        end)
      end)
    )
  end)

  it("outlives the heap that made it", function()
    local first, second = gmp.offload(function()
      local Point = new_class()
      return Point.new(1), Point.new(2)
    end)
    assert.equal(3, (first + second).x)
    assert.equal(getmetatable(first), getmetatable(echo(second)))
  end)

  it("may refer to others, in cycles and in long chains", function()
    local a, b = gmp.const {}, gmp.const {}
    a.other, b.other = b, a
    assert.equal(
      b,
      gmp.offload(function()
        return a.other.other == a and a.other
      end)
    )
    local channel, chain = helpers.shared_channel(), nil
    for _ = 1, 20000 do
      chain = gmp.const { chain }
      channel:send(chain)
      channel:recv()
    end
    local length = gmp.offload(function()
      local count, link = 0, chain
      while link do
        count, link = count + 1, link[1]
      end
      return count
    end)
    assert.equal(20000, length)
  end)

  it("reaches a new heap with the methods that it has by then", function()
    local Point = new_class()
    echo(Point.new(1))
    function Point:double()
      return 2 * self.x
    end
    assert.equal(
      8,
      gmp.offload(function(point)
        return point:double()
      end, Point.new(4))
    )
  end)

  it("inherits", function()
    local Point = new_class()
    local Named = setmetatable({ name = "named" }, Point)
    Named.__index = Named
    local name, x = gmp.offload(function(object)
      return object.name, object.new(5).x
    end, setmetatable({}, Named))
    assert.same({ "named", 5 }, { name, x })
  end)

  it("is let go by a receiver once the original is gone", function()
    local inbox, outbox = gmp.chan(), gmp.chan()
    gmp.spawn(function()
      for _ in inbox:iter() do
        collectgarbage()
        outbox:send(collectgarbage "count")
      end
    end)
    local kilobytes
    for i = 1, 60 do
      inbox:send(gmp.const { tostring(i):rep(1 << 18) })
      kilobytes = outbox:recv(10)
      collectgarbage()
    end
    inbox:close()
    assert.is_true(kilobytes < 8192)
  end)

  it("must be a table to be marked", function()
    local value = {}
    assert.equal(value, gmp.const(gmp.const(value)))
    refuses("table expected, got string", gmp.const, "text")
  end)
end)

describe("a registered userdata", function()
  it("crosses, loads its module, and is released however the message ends", function()
    support.check [[
      local parcel = require "parcel"
      local channel = gmp.chan(1)
      local one = parcel.new(7)
      local function compare(t) return t[1] == t[2], t[1] end
      local same, copy = gmp.offload(compare, { one, one }, channel)
      assert(same and copy ~= one and parcel.open(copy) == 7)

      while parcel.payloads() > 0 do collectgarbage() gmp.yield() end
      assert(not pcall(channel.send, channel, { one, io.stdout }))
      assert(select(2, pcall(channel.send, channel, { one, parcel.new(-1) })):find "too heavy")
      channel:send { one, parcel.new(-2) }
      assert(parcel.payloads() == 2)
      assert(select(2, pcall(channel.recv, channel)):find "damaged")
      assert(parcel.payloads() == 0)
    ]]
  end)
end)

describe("a lack of memory", function()
  it("at any point of sending leaves everything as it was", function()
    support.program("transfer_out_of_memory", { args = { "sending" } })
  end)

  it("at any point of receiving raises, and leaves no class half made", function()
    support.program("transfer_out_of_memory", { args = { "receiving" } })
  end)

  it("at any point of loading and sending a module, or of updating a class, raises", function()
    support.program("transfer_out_of_memory", { args = { "modules" } })
    support.program("transfer_out_of_memory", { args = { "updating" } })
  end)

  it("at any point of spawning raises", function()
    support.program("transfer_out_of_memory", { args = { "spawning" } })
  end)
end)
