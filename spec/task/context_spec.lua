-- gmp.with and gmp.context.
local gmp = require "gmp"
local support = require "spec.support"
local tasks_support = require "spec.support.tasks"

local assert_raises = tasks_support.assert_raises

local function entries()
  local copy = {}
  for key, value in pairs(gmp.context()) do
    copy[key] = value
  end
  return copy
end

local function id()
  return gmp.context().id
end

describe("a context", function()
  it("is empty by default, nests, and is put back however the call ends", function()
    assert.same({}, entries())
    local results = table.pack(gmp.with({ id = 1, user = "ann" }, function(...)
      assert.same({ id = 2, user = "ann", [3] = false }, gmp.with({ id = 2, [3] = false }, entries))
      assert_raises("boom", gmp.with, { id = 3 }, error, "boom")
      assert.is_false(gmp.timeout(0, gmp.with, { id = 4 }, gmp.sleep, 100))
      gmp.yield()
      return id(), ...
    end, "a", nil))
    assert.same({ 1, "a", n = 3 }, results)
    assert.same({}, entries())
  end)

  it("is read-only, and a snapshot of the values", function()
    local values = { id = 1 }
    gmp.with(values, function()
      values.id = 2
      for _, key in ipairs { "id", "new" } do
        assert_raises("read-only", function()
          gmp.context()[key] = 3
        end)
      end
      assert.has_error(function()
        setmetatable(gmp.context(), nil)
      end)
      assert.equal(1, id())
      assert.equal(gmp.context(), gmp.context())
    end)
  end)

  it("takes whatever has pairs, and can be sent as a value", function()
    local context = gmp.with({ id = 1 }, gmp.offload, gmp.context)
    assert.equal(1, context.id)
    assert.same({ id = 1 }, gmp.with(context, entries))
    assert.same({ id = 2 }, gmp.with(gmp.freeze { id = 2 }, entries))
    assert_raises("table expected", gmp.with, "id", entries)
    assert_raises("function expected", gmp.with, {})
  end)

  it("is inherited by whatever starts a goroutine, in any heap", function()
    local pool <close> = gmp.pool { size = 1 }
    local group <close> = gmp.group()
    local ids = gmp.chan(20)
    local function tell()
      ids:send(gmp.run(id) or false)
    end
    for number, start in ipairs {
      { gmp.go },
      { gmp.spawn },
      { gmp.run },
      { gmp.task },
      { gmp.offload },
      { group.go, group },
      { group.spawn, group },
      { pool.go, pool },
      { pool.run, pool },
      { pool.each, pool },
      { pool:on(1).go, pool:on(1) },
    } do
      start[#start + 1] = tell
      gmp.with({ id = number }, table.unpack(start))
      assert.equal(number, ids:recv())
    end
    assert.same({ 7 }, gmp.with({ id = 7 }, pool.map, pool, id, { 1 }))
    assert.is_nil(pool:run(id))
    assert.equal(2, gmp.with({ id = 1 }, pool.run, pool, select, "#", nil, nil))
  end)

  it("is that of the submitter for a task that had to queue", function()
    local group <close> = gmp.group { limit = 1 }
    local tasks = { group:go(id), gmp.with({ id = 2 }, group.go, group, id), group:go(id) }
    tasks[4] = gmp.with({ id = 4 }, group.spawn, group, id)
    for i, expected in ipairs { false, 2, false, 4 } do
      assert.equal(expected, tasks[i]:wait() or false)
    end
  end)

  it("reaches a pool's init, but not the tasks of others", function()
    local pool <close> = gmp.with({ id = 1 }, gmp.pool, { size = 1, init = id })
    assert.equal(1, pool:run(gmp.state))
    assert.is_nil(pool:run(id))
  end)

  it("is each one's own among thousands that one line starts", function()
    local wrong, finished = 0, gmp.waitgroup()
    local function check(expected)
      wrong = wrong + ((id() or false) == expected and 0 or 1)
      finished:done()
    end
    local function start(expected)
      finished:add(1)
      gmp.go(check, expected)
    end
    for i = 1, 2000 do
      if i % 7 < 3 then
        gmp.with({ id = i }, start, i)
      else
        start(false)
      end
    end
    finished:wait()
    assert.equal(0, wrong)
  end)

  it("shares its values within a heap, and lets them go at the end", function()
    local weak, channel, value = setmetatable({}, { __mode = "v" }), gmp.chan(1), {}
    gmp.run(function()
      local held = { channel, io.stdout }
      weak[1] = held
      assert.equal(held, gmp.with({ id = held }, gmp.run, id))
    end)
    collectgarbage()
    assert.is_nil(weak[1])
    channel:send(value)
    assert.equal(value, channel:recv())
  end)

  it("names a value that cannot cross, and then shares nothing", function()
    local channel, value = gmp.chan(1), {}
    assert_raises("gmp.context().log", gmp.with, { log = io.stdout }, gmp.offload, print, channel)
    channel:send(value)
    assert.equal(value, channel:recv())
  end)

  it("is shown in a dump, where goroutines that differ only in it stay grouped", function()
    support.check [[
      local gate, started = gmp.chan(), gmp.chan()
      for i = 1, 2 do gmp.with({ id = i }, gmp.go, gate.recv, gate) end
      gmp.with({ user = "a\n", id = 1.5, ok = true, log = {} }, gmp.spawn, function()
        started:close()
        gate:recv()
      end)
      gmp.yield()
      started:recv()
      local dump = gmp.dump()
      assert(dump:find "ids %d+ {id = 1}, %d+ {id = 2}\n", dump)
      assert(dump:find('{id = 1.5, log = table, ok = true, user = "a\\n"} [', 1, true), dump)
    ]]
  end)
end)
