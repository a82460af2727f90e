local gmp = require "gmp"
local support = require "spec.support"

local pointer = debug.upvalueid(function()
  return gmp
end, 1)

local function refusal(fn, ...)
  local ok, why = pcall(fn, ...)
  assert.is_false(ok)
  return why
end

local function keys_of(t)
  local keys = {}
  for key in pairs(t) do
    keys[#keys + 1] = key
  end
  return keys
end

describe("a frozen table", function()
  local scalars = { true, false, pointer, 0.5, 1e300, math.huge, -math.huge, "", "1", "a\0b" }
  for _, edge in ipairs { 0, 1 << 28, -(1 << 28), 1 << 32, math.maxinteger } do
    table.move({ edge - 1, edge, edge + 1 }, 1, 3, #scalars + 1, scalars)
  end
  for _, length in ipairs { 1, 2, 3, 4, 7, 8, 15, 16, 17, 40, 41, 255, 256, 512, 5000 } do
    scalars[#scalars + 1] = ("s"):rep(length)
    scalars[#scalars + 1] = ("s"):rep(length // 2) .. "t" .. ("s"):rep((length - 1) // 2)
  end

  it("holds every kind of scalar, as a value and as a key", function()
    local places = {}
    for place, value in ipairs(scalars) do
      places[value] = place
    end
    local frozen = gmp.freeze { values = scalars, places = places }
    for place, value in ipairs(scalars) do
      assert.equal(value, frozen.values[place])
      assert.equal(tostring(value), tostring(frozen.values[place]))
      assert.equal(place, frozen.places[value])
    end
    assert.same({ values = scalars, places = places }, gmp.thaw(frozen))
  end)

  it("keeps floats apart from integers as values, and not as keys", function()
    local frozen = gmp.freeze { 1.0, -0.0, 0 / 0, [0] = "zero", [1 << 53] = "large" }
    assert.equal("float", math.type(frozen[1.0]))
    assert.equal(-math.huge, 1 / frozen[2])
    assert.is_true(frozen[3] ~= frozen[3])
    assert.same({ "zero", "large" }, { frozen[-0.0], frozen[2.0 ^ 53] })
  end)

  it("gives nil for any key that it lacks", function()
    for _, frozen in ipairs { gmp.freeze {}, gmp.freeze { 1, x = 1, [true] = 1 } } do
      local others = { 0, 2, -1, 1.5, 0 / 0, "1", "y", false, {}, print, io.stdin, gmp.chan() }
      for _, key in ipairs(others) do
        assert.is_nil(frozen[key])
      end
      assert.is_nil(frozen[nil])
      assert.is_nil(frozen[frozen])
    end
  end)

  it("has the length that the original had, and so has its thawed copy", function()
    local sparse = {}
    for power = 0, 40 do
      sparse[1 << power] = power
    end
    for _, t in ipairs { {}, { 1, 2 }, { 1, nil, 3 }, table.pack(nil, nil, 3), { [2] = 2 } } do
      assert.same({ #t, #t }, { #gmp.freeze(t), #gmp.thaw(gmp.freeze(t)) })
    end
    assert.equal(#sparse, #gmp.freeze(sparse))
    assert.same(sparse, gmp.thaw(gmp.freeze(sparse)))
  end)

  it("works with pairs, ipairs and the table library", function()
    local source = { "a", "b", "c", x = 1, y = 2, [10] = 3 }
    local frozen, seen = gmp.freeze(source), {}
    assert.same(keys_of(source), keys_of(frozen))
    for index, value in ipairs(frozen) do
      seen[index] = value
    end
    assert.same({ "a", "b", "c" }, seen)
    assert.equal("a,b,c", table.concat(frozen, ","))
    assert.same(seen, { table.unpack(frozen) })
    assert.same(seen, table.move(frozen, 1, 3, 1, {}))
    assert.matches("invalid key to 'next'", refusal(pairs(frozen), frozen, "z"))
  end)

  it("is told from other values, and prints alike in every heap", function()
    local frozen = gmp.freeze { inner = {} }
    assert.is_true(gmp.is_frozen(frozen) and gmp.is_frozen(frozen.inner))
    assert.is_false(gmp.is_frozen {} or gmp.is_frozen(gmp.chan()) or gmp.is_frozen(nil))
    assert.matches("^gmp%.frozen: 0?x?%x+$", tostring(frozen.inner))
    assert.not_equal(tostring(frozen), tostring(frozen.inner))
    assert.equal(tostring(frozen.inner), gmp.offload(tostring, frozen.inner))
    assert.matches("gmp.frozen expected, got table", refusal(gmp.thaw, {}))
    assert.matches("table expected, got string", refusal(gmp.freeze, "text"))
  end)

  it("refuses assignment at any depth, and does not follow the original", function()
    local source = { db = { port = 1 }, list = { 2, 1 } }
    local frozen = gmp.freeze(source)
    source.db.port = 2
    local why = refusal(function()
      frozen.db.port = 3
    end)
    assert.matches("frozen_spec.lua:%d+: cannot assign to 'port' in a frozen table; .*thaw", why)
    assert.matches("'[3]' in a frozen table", refusal(table.insert, frozen.list, 0), 1, true)
    assert.matches("in a frozen table", refusal(table.sort, frozen.list))
    assert.equal(1, frozen.db.port)
  end)

  it("keeps cycles, shared parts and tables that are keys", function()
    local shared = { name = "shared" }
    local source = { a = shared, b = shared, c = { name = "shared" }, [shared] = "found" }
    shared.top, source[source] = source, "top"
    for _, t in ipairs { gmp.freeze(source), gmp.thaw(gmp.freeze(source)) } do
      assert.is_true(rawequal(t.a, t.b) and rawequal(t.a.top, t) and t.a ~= t.c)
      assert.same({ "found", "top" }, { t[t.a], t[t] })
      assert.is_nil(t[t.c] or t[shared])
      assert.equal(5, #keys_of(t))
    end
  end)

  it("has nested tables that serve as keys across collections", function()
    local frozen, places = gmp.freeze { {}, {}, {} }, {}
    for place, record in ipairs(frozen) do
      places[record] = place
    end
    collectgarbage()
    assert.same({ 1, 2, 3 }, { places[frozen[1]], places[frozen[2]], places[frozen[3]] })
  end)

  it("shares the frozen tables inside it, and is its own frozen copy", function()
    local inner = gmp.freeze { part = { 1 } }
    local outer = gmp.freeze { inner = inner, part = inner.part, [inner.part] = 1, [inner] = 2 }
    assert.is_true(rawequal(outer.inner, inner) and rawequal(outer.part, inner.part))
    assert.same({ 1, 2 }, { outer[inner.part], outer[inner] })
    assert.is_true(rawequal(gmp.freeze(inner), inner))
    assert.is_true(rawequal(gmp.freeze(inner.part), inner.part))
    local plain = gmp.thaw(outer)
    assert.same({ part = { 1 } }, plain.inner)
    assert.is_true(rawequal(plain.part, plain.inner.part))
  end)

  it("keeps a metatable of data, and inherits through its __index", function()
    local base = setmetatable({ port = 80 }, { __index = gmp.freeze { host = "here", 7 } })
    local frozen = gmp.freeze(setmetatable({ own = 1 }, { __index = base, __jsontype = "object" }))
    for _, t in ipairs { frozen, gmp.thaw(frozen) } do
      assert.same({ 1, 80, "here", 7 }, { t.own, t.port, t.host, t[1], t.absent })
      assert.same({ "own" }, keys_of(t))
    end
    assert.equal("object", getmetatable(gmp.thaw(frozen)).__jsontype)
    local loop = {}
    loop.__index = setmetatable(loop, loop)
    assert.matches("chain too long", refusal(table.unpack, gmp.freeze(loop), 1, 1))
  end)

  it("names the path to what it cannot hold", function()
    local deep = { print }
    for _ = 1, 50 do
      deep = { next = deep }
    end
    for expected, t in pairs {
      ["t.items[2].run: it is a function"] = { items = { {}, { run = print } } },
      ['t["a b"]: it is a coroutine'] = { ["a b"] = coroutine.create(print) },
      ["t[1]: it is a userdata (FILE*)"] = { io.stdin },
      ["t.set.<key>: it is a function"] = { set = { [print] = true } },
      ["t.p.<metatable>.__len: it is a function"] = { p = setmetatable({}, { __len = print }) },
      ["t.once: a gmp.once stays in the heap"] = { once = gmp.once() },
      ["t.top.<...>" .. (".next"):rep(11) .. "[1]: it"] = { top = deep },
    } do
      local why = refusal(gmp.freeze, t)
      assert.matches("frozen_spec.lua:%d+: cannot freeze", why)
      assert.matches("cannot freeze " .. expected, why, 1, true)
    end
  end)

  it("reads as random graphs of tables do", function()
    support.program "frozen_graphs"
  end)

  it("may be nested 100,000 deep, in one piece or in many", function()
    support.check [[
      local list, chain = { last = true }, gmp.freeze { last = true }
      for _ = 1, 100000 do list = { list } end
      for _ = 1, 10000 do chain = gmp.freeze { chain } end
      local function depth(t)
        local count = 0
        while not t.last do t, count = t[1], count + 1 end
        return count
      end
      local frozen = gmp.freeze(list)
      assert(depth(frozen) == 100000 and depth(gmp.thaw(frozen)) == 100000)
      assert(depth(chain) == 10000 and depth(gmp.thaw(chain)) == 10000)
    ]]
  end)
end)

describe("a frozen table between heaps", function()
  it("crosses, whole or in part, may be captured, and comes back as itself", function()
    support.check [[
      local frozen = gmp.freeze { users = { { name = "ann" }, { name = "bob" } } }
      local first = frozen.users[1]
      local whole, second, set = gmp.offload(function(users)
        assert(rawequal(users, frozen.users) and rawequal(first, users[1]) and first.name == "ann")
        return frozen, users[2], { [first] = true }
      end, frozen.users)
      assert(rawequal(whole, frozen) and rawequal(second, frozen.users[2]) and set[first])
    ]]
  end)

  it("outlives the heap that made it, and every value but one nested table", function()
    support.check [[
      local part = gmp.offload(function()
        return gmp.freeze { gmp.freeze { { word = "kept" } }[1] }[1]
      end)
      collectgarbage(); collectgarbage()
      assert(part.word == "kept")
    ]]
  end)

  it("is read by many heaps at once, each too small for a copy", function()
    support.check [[
      local records = {}
      for id = 1, 20000 do records["key" .. id] = { id = id, name = "name" .. id } end
      local frozen, hits = gmp.freeze { gmp.freeze(records), hits = gmp.atomic() }, {}
      gmp.config { heap_limit = 1 << 20, procs = 2 }
      for i = 1, 3 do
        hits[i] = gmp.spawn(function()
          for key, record in pairs(frozen[1]) do
            assert(key == "key" .. record.id and frozen[1][key].name == "name" .. record.id)
            frozen.hits:add(1)
          end
        end)
      end
      while frozen.hits:load() < 60000 do gmp.sleep "1ms" end
    ]]
  end)

  it("shares the gmp objects inside it, with the values that a channel has queued", function()
    local channel, queued = gmp.chan(2), { 1 }
    channel:send(queued)
    local frozen = gmp.freeze { channel = channel, [channel] = "key" }
    assert.is_true(rawequal(frozen.channel, channel) and gmp.thaw(frozen).channel == channel)
    assert.equal(
      "key",
      gmp.offload(function()
        frozen.channel:send(frozen.channel:recv()[1] + 1)
        return frozen[frozen.channel]
      end)
    )
    assert.equal(2, channel:recv())
  end)

  it("shares nothing if it is refused", function()
    local good, bad, queued = gmp.chan(1), gmp.chan(1), {}
    good:send(queued)
    bad:send { file = io.tmpfile() }
    local why = refusal(gmp.freeze, { good, jobs = { bad } })
    assert.matches("t.jobs[1].<queued value 1>.file", why, 1, true)
    refusal(gmp.freeze, { good, print })
    assert.is_true(rawequal(queued, good:recv()))
  end)

  it("is freed with a channel that holds it and that it holds", function()
    support.check [[
      local parcel = require "parcel"
      local function nested(t) return gmp.freeze { { gmp.freeze { t }[1] } }[1] end
      for _, pick in ipairs { gmp.freeze, nested } do
        local channel = gmp.chan(1)
        channel:send { pick { channel }, parcel.new(1) }
        assert(parcel.payloads() > 0)
      end
      while parcel.payloads() > 0 do collectgarbage(); gmp.sleep "1ms" end
    ]]
  end)

  it("can be read and made in the child of a fork #posix", function()
    support.check [[
      local frozen = gmp.freeze { { 1 } }
      local pool <close> = gmp.pool { size = 1 }
      assert(pool:run(rawequal, frozen, frozen))
      assert(require("system_calls").in_child(function()
        assert(frozen[1][1] == 1 and gmp.freeze { { 2 } }[1][1] == 2)
        assert(select(2, pcall(gmp.freeze, { gmp.chan() })):find "fork")
      end))
    ]]
  end)

  it("leaves a goroutine that reads it private, so that siblings run", function()
    support.check [[
      gmp.config { slice = 0.001 }
      local frozen, stop = gmp.freeze { list = { { 1 }, { 2 } } }, gmp.atomic()
      local first = frozen.list[1]
      local reader = gmp.task(function(list)
        stop:store(1)
        while stop:load() == 1 do
          for _, record in pairs(list) do assert(record[1] >= first[1] and frozen.list == list) end
        end
      end, frozen.list)
      repeat gmp.yield() until stop:cas(1, 2)
      reader:wait()
    ]]
  end)
end)

describe("the memory of a frozen table", function()
  it("counts toward heap_limit, and is collected in time", function()
    support.check [[
      gmp.config { heap_limit = 4 << 20 }
      gmp.offload(function()
        local source, kept = { ("x"):rep(500000) }, {}
        for _ = 1, 100 do gmp.freeze(source) end
        local _, why = pcall(function()
          for i = 1, 100 do kept[i] = gmp.freeze(source) end
        end)
        assert(why == "not enough memory" and #kept > 2 and #kept < 8, why)
      end)
    ]]
  end)

  it("has each string and each layout of keys once", function()
    support.check [[
      gmp.config { heap_limit = 4 << 20 }
      gmp.offload(function()
        local records, kept, text = {}, {}, ("x"):rep(10000)
        for id = 1, 1000 do
          records[id] = { id = id, text = text, copy = ("y"):rep(200), a = 1, b = 2, c = 3 }
        end
        for i = 1, 60 do kept[i] = gmp.freeze(records) end -- Under 70 bytes a record.
      end)
    ]]
  end)

  for _, mode in ipairs { "incremental", "generational" } do
    it(("does not grow with the tables that were visited, in %s mode"):format(mode), function()
      support.check(("collectgarbage %q"):format(mode) .. [[
        local function kilobytes()
          for _ = 1, 3 do collectgarbage() end
          return collectgarbage "count"
        end
        local records = {}
        for id = 1, 50000 do records[id] = { id } end
        local frozen = gmp.freeze(records)
        records = nil
        local before, kept = kilobytes(), frozen[7]
        for id, record in ipairs(frozen) do
          assert(record[1] == id and collectgarbage "count" < before + 1000)
        end
        assert(#table.move(frozen, 1, #frozen, 1, {}) == 50000)
        assert(kilobytes() < before + 20 and rawequal(kept, frozen[7]))
      ]])
    end)
  end

  it("is not copied anew each time that a long string is read", function()
    support.check [[
      local frozen = gmp.freeze { text = ("x"):rep(1 << 20) }
      collectgarbage "stop"
      local before = collectgarbage "count"
      for i = 1, 100 do assert(frozen.text:byte(i) == 120) end
      assert(collectgarbage "count" < before + 1100)
    ]]
  end)

  it("gives one value for a nested table that a finalizer reads at the same moment", function()
    support.check [[
      local records = {}
      for id = 1, 20000 do records[id] = {} end
      local frozen, current, seen = gmp.freeze(records), 1, {}
      local function arm()
        setmetatable({}, { __gc = function() seen[current] = frozen[current]; arm() end })
      end
      records = nil
      collectgarbage()
      arm()
      for id = 1, #frozen do
        current = id
        local record = frozen[id]
        assert(rawequal(record, seen[id] or record))
      end
      assert(next(seen))
    ]]
  end)

  it("may be used by finalizers, and is refused to those that run after gmp has closed", function()
    local script <close> = support.temporary [[
      local function finalized(t, fn) return setmetatable(t, { __gc = fn }) end
      local late = finalized({}, function(self) print(pcall(table.unpack, self[1])) end)
      local gmp = require "gmp"
      local frozen = gmp.freeze { { 1 }, { 2 } }
      finalized({ frozen[2] }, function(self) print(self[1] == frozen[2], self[1][1]) end)
      collectgarbage()
      late[1] = frozen[1]
    ]]
    local output = support.succeeded(support.execute { support.lua, script.path })
    assert.matches("^true\t2\nfalse\t.*gmp.frozen expected", output)
  end)
end)

describe("gmp's own calls", function()
  it("take a frozen list for a pool's `args` and `map`", function()
    local pool <close> = gmp.pool(gmp.freeze { size = 1 })
    assert.same({ 1, 2 }, pool:map(math.abs, gmp.freeze { -1, -2 }))
    local other <close> = gmp.pool { size = 1, init = math.max, args = gmp.freeze { 3, 4 } }
    assert.equal(4, other:run(gmp.state))
  end)

  it("take frozen options, with what those inherit, and still check them", function()
    local settings = gmp.freeze { pool = setmetatable({}, { __index = { size = 3 } }) }
    local pool <close> = gmp.pool(settings.pool)
    assert.equal(3, #pool:each(os.time))
    assert.matches("unknown option 'sise'", refusal(gmp.pool, gmp.freeze { sise = 1 }))
    assert.matches("unknown option 'al'", refusal(gmp.fs.mkdir, "x", gmp.freeze { al = true }))
  end)

  it("take a frozen command", function()
    local command = gmp.freeze {
      { support.lua, "-e", "io.write(os.getenv 'WORD')" },
      { env = { WORD = "cold" } },
    }
    assert.equal("cold", gmp.process.run(command[1], command[2]).stdout)
  end)

  it("take frozen cases of a select", function()
    local ch = gmp.chan(1)
    local cases = gmp.freeze { ch, { ch, 7 }, default = true }
    assert.same({ 2 }, { gmp.select(cases) })
    assert.same({ 1, 7 }, { gmp.select(cases) })
  end)

  it("take a frozen table as const", function()
    local frozen = gmp.freeze { {} }
    assert.equal(frozen, gmp.const(frozen))
    assert.equal(frozen[1], gmp.const(frozen[1]))
    assert.matches("table expected", refusal(gmp.const, gmp.chan()))
  end)
end)

describe("freezing a context", function()
  it("freezes its values, also inside a table or in another heap", function()
    assert.same({}, gmp.thaw(gmp.freeze(gmp.context())))
    gmp.with({ id = 7 }, function()
      assert.same({ id = 7 }, gmp.thaw(gmp.freeze(gmp.context())))
      assert.same({ { id = 7 } }, gmp.thaw(gmp.offload(gmp.freeze, { gmp.context() })))
    end)
  end)

  it("names a value that it refuses by its key", function()
    local context = gmp.with({ log = print }, gmp.context)
    assert.matches("cannot freeze t.of.log: it", refusal(gmp.freeze, { of = context }), 1, true)
  end)
end)
