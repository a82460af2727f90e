-- Classes stay current, and changes that would be lost are errors.
local gmp = require "gmp"
local helpers = require "spec.support.values"
local support = require "spec.support"

local refuses = helpers.refuses

local function new_class(fields)
  local Class = { hits = 0, seen = {} }
  Class.__index = Class
  for i = 1, fields or 0 do
    Class["field" .. i] = i
  end
  return Class
end

local function get(object, key)
  return object[key]
end

describe("a class that the sender changes", function()
  local pool
  before_each(function()
    pool = gmp.pool { size = 1 }
  end)
  after_each(function()
    pool:close()
  end)

  it("is brought up to date, in place", function()
    local Class = new_class()
    local object = setmetatable({}, Class)
    pool:run(function()
      _G.first = Class
    end)
    for _, value in ipairs { 1, 1.0, "1", false, { 1 } } do
      Class.hits = value
      assert.same(tostring(value):sub(1, 3), tostring(pool:run(get, object, "hits")):sub(1, 3))
    end
    Class.hits, Class.seen[1] = nil, "added"
    assert.same(
      { nil, { "added" } },
      { pool:run(get, object, "hits"), pool:run(get, object, "seen") }
    )
    assert.equal(Class, pool:run(rawget, _G, "first"))
  end)

  it("has its methods' variables as they are now, through any ancestor", function()
    local rate = 1
    local Base = new_class()
    function Base.price()
      return 10 * rate
    end
    local Middle = setmetatable(new_class(), Base)
    local object = setmetatable({}, setmetatable(new_class(), Middle))
    local function quote(item)
      return item.price(), rate
    end
    for next_rate = 1, 3 do
      rate = next_rate
      assert.same({ 10 * rate, rate }, { pool:run(quote, object) })
      assert.same({ 10 * rate, rate }, { gmp.offload(quote, object) })
    end
  end)

  it("reaches each queued task as it was when that was sent", function()
    local Class, tasks = new_class(), {}
    for i = 1, 50 do
      Class.hits = i
      tasks[i] = pool:go(get, setmetatable({}, Class), "hits")
    end
    for i, task in ipairs(tasks) do
      assert.equal(i, task:wait())
    end
  end)

  it("is current when a heap passes its copy on", function()
    local Base = new_class()
    local object = setmetatable({}, setmetatable(new_class(), Base))
    for value = 1, 3 do
      Base.inherited = value
      assert.equal(value, pool:run(gmp.offload, get, object, "inherited"))
    end
  end)

  it("is current in a new heap, however large", function()
    local Class = new_class(20000)
    for value = 1, 3 do
      Class.field7 = -value
      assert.equal(-value, gmp.offload(get, setmetatable({}, Class), "field7"))
    end
  end)

  it("keeps what the receiver has added", function()
    local Class = new_class()
    pool:run(function()
      Class.cache, Class.seen.key = { "kept" }, true
      function Class.extra() end
    end)
    for round = 1, 3 do
      Class.hits = round
      assert.same({ "kept", round }, {
        pool:run(function()
          Class.uses = (Class.uses or 0) + 1
          return Class.cache[1], Class.uses
        end),
      })
    end
    assert.is_nil(Class.cache)
  end)
end)

describe("a change that would be lost", function()
  local cases = {
    ["Class.hits"] = function()
      local Class = new_class()
      return function()
        Class.hits = Class.hits + 1
      end
    end,
    ["'count'"] = function()
      local Class, count = new_class(), 0
      function Class.new()
        count = count + 1
      end
      return function()
        Class.new()
      end
    end,
    ["config.seen[1]"] = function()
      local config = gmp.const { seen = {} }
      return function()
        table.insert(config.seen, 1)
      end
    end,
    ["config.<metatable>"] = function()
      local config = gmp.const {}
      return function()
        setmetatable(config, {})
      end
    end,
    ["app.results[1]"] = function()
      local app = { results = {} }
      function app.add(value)
        table.insert(app.results, value)
      end
      return function()
        app.add(1)
      end
    end,
    ["channels.extra"] = function()
      local channels = { gmp.chan() }
      return function()
        channels.extra = #channels
      end
    end,
  }
  for path, make in pairs(cases) do
    it("fails the task that makes it at " .. path .. ", and no other", function()
      local pool <close> = gmp.pool { size = 1 }
      local change = make()
      refuses({ path, "gmp.store" }, gmp.offload, change)
      for _ = 1, 2 do
        refuses(path, pool.run, pool, change)
        assert.equal("function", pool:run(type, change))
      end
    end)
  end

  it("is undone after a task that fails for another reason", function()
    local pool <close> = gmp.pool { size = 1 }
    local Class, Other = new_class(), new_class()
    refuses("its own", pool.run, pool, function()
      Class.hits, Other.hits = 5, 5
      error "its own"
    end)
    assert.same({ 0, 0 }, { pool:run(get, Class, "hits"), pool:run(get, Other, "hits") })
  end)

  it("raises in the sender of a const table, until it is undone", function()
    local grid = gmp.const { rooms = { { door = 0 } } }
    local function door()
      return grid.rooms[1].door
    end
    gmp.offload(door)
    grid.rooms[1].door = 1
    refuses({ "grid.rooms[1].door", "gmp.freeze" }, gmp.offload, door)
    grid.rooms[1].door = 0
    assert.equal(0, gmp.offload(door))
  end)

  for _, side in ipairs { "sender", "receiver" } do
    it("in a large table is found by the time the pool closes, in the " .. side, function()
      local large, pool = gmp.const(new_class(50000)), gmp.pool { size = 1 }
      refuses("field9", function()
        for round = 1, 4 do
          pool:run(function(changes)
            return changes and rawset(large, "field9", 0) and nil
          end, side == "receiver" and round == 4)
          large.field9 = side == "sender" and round == 3 and 0 or large.field9
        end
        pool:close()
      end)
      pcall(pool.close, pool)
    end)
  end

  it("is reported when a spawned heap ends", function()
    local result = support.run [[
      local config = gmp.const { list = {} }
      gmp.spawn(function() table.insert(config.list, 1) end)
      gmp.chan():recv(20)
    ]]
    assert.equal(1, result.status)
    assert.matches("config.list[1]", result.stderr, 1, true)
  end)
end)

describe("a class's methods", function()
  it("share a variable that one of them sets lazily", function()
    local Class, lazy = new_class(), nil
    function Class.prepare()
      lazy = lazy or { "ready" }
    end
    function Class.state()
      return lazy[1]
    end
    assert.equal(
      "ready",
      gmp.offload(function()
        Class.prepare()
        return Class.state()
      end)
    )
  end)

  it("share a table with another class's, whenever that crosses", function()
    local Writer, Reader, cache = new_class(), new_class(), {}
    function Writer.put()
      cache.key = 7
    end
    function Reader.get()
      return cache.key
    end
    gmp.offload(type, Writer)
    local function both()
      Writer.put()
      return Reader.get()
    end
    assert.equal(7, gmp.offload(both))
    refuses("captures the table 'cache'", gmp.offload, Reader.get)
  end)

  it("raise when they use what could not cross, and not before", function()
    local Class, log, private = new_class(), io.stderr, setmetatable({}, { __mode = "k" })
    function Class.note()
      log:write ""
    end
    function Class:secret()
      return private[self]
    end
    local object = setmetatable({}, Class)
    private[object] = "secret"
    local function call(name)
      return gmp.offload(function(copy)
        return copy[name](copy)
      end, object)
    end
    assert.equal(0, gmp.offload(get, object, "hits"))
    refuses({ "'log'", "FILE*" }, call, "note")
    refuses({ "'private'", "its keys are objects" }, call, "secret")
  end)
end)

describe("short-lived const tables", function()
  it("may be sent by a finalizer that has brought them back", function()
    support.check [[
      local channel = require("spec.support.values").shared_channel(10)
      local inner, outer
      setmetatable({ gmp.const { 1 } }, { __gc = function(self)
        inner, outer = self[1], gmp.const { self[1] }
        channel:send(outer)
      end })
      collectgarbage()
      gmp.const(inner)
      collectgarbage()
      collectgarbage()
      assert(gmp.offload(function(copy) return copy[1][1] end, outer) == 1)
    ]]
  end)

  it("do not pile up on either side", function()
    support.check [[
      local words = {}
      for i = 1, 5000 do words[i] = "word" .. i end
      local pool <close> = gmp.pool { size = 1 }
      for i = 1, 200 do
        local job = gmp.const { id = i, words = words }
        local there = pool:run(function() return job.id and collectgarbage "count" end)
        assert(there + collectgarbage "count" < 12000, there)
      end
    ]]
  end)
end)

describe("a refusal's way out", function()
  local data = { 1 }
  local function reads()
    return data[1]
  end

  it("is an argument, for a call, and that works", function()
    refuses("pass it as an argument", gmp.offload, reads)
    assert.equal(1, gmp.offload(reads, data))
  end)

  it("is `args`, for a pool's init, and that works", function()
    assert.is_nil(refuses("'args'", gmp.pool, { init = reads }):find "gmp.go")
    local pool <close> = gmp.pool { size = 1, init = reads, args = { data } }
    assert.equal(1, pool:run(gmp.state))
  end)

  it("is the same value, for a function that is sent as data, and that works", function()
    local channel = helpers.shared_channel()
    refuses("beside the function", channel.send, channel, { reads })
    channel:send { reads, data }
    assert.equal(1, channel:recv()[1]())
  end)

  it("is no argument where none can be given", function()
    local pool <close> = gmp.pool { size = 1 }
    assert.is_nil(refuses("gmp.freeze", pool.map, pool, reads, { 1 }):find "argument")
  end)
end)
