-- gmp.resources.
local gmp = require "gmp"
local support = require "spec.support"
local tasks_support = require "spec.support.tasks"

local assert_raises, begin = tasks_support.assert_raises, tasks_support.begin

--- Resources that are the numbers from 1, and a record of them.
local function numbered(size)
  local record = { opened = 0, closed = {} }
  local resources = gmp.resources {
    size = size,
    open = function()
      gmp.yield()
      record.opened = record.opened + 1
      return record.opened
    end,
    close = function(number)
      gmp.yield()
      table.insert(record.closed, number)
    end,
  }
  return resources, record
end

local function identity(...)
  return ...
end

describe("resources", function()
  it("are opened on demand, and used again", function()
    local resources, record = numbered(3)
    assert.equal(0, record.opened)
    assert.same({ 1, "a", n = 3 }, table.pack(resources:use(identity, "a", nil)))
    assert.equal(1, resources:use(identity))
    assert.equal(
      2,
      resources:use(function()
        return resources:use(identity)
      end)
    )
  end)

  it("are at most `size`, each with one user, who come in order", function()
    local resources, record = numbered(3)
    local group <close> = gmp.group()
    local in_use, order, expected = {}, {}, {}
    for i = 1, 30 do
      expected[i] = i
      group:go(resources.use, resources, function(number)
        assert.is_nil(in_use[number])
        in_use[number], order[#order + 1] = true, i
        gmp.yield()
        in_use[number] = nil
      end)
    end
    group:wait()
    assert.equal(3, record.opened)
    assert.same(expected, order)
  end)

  it("are closed after an error, an exit or a cancellation, even one that is caught", function()
    local resources, record = numbered(1)
    local err = {}
    assert.equal(
      err,
      select(
        2,
        pcall(resources.use, resources, function()
          error(err)
        end)
      )
    )
    gmp.run(resources.use, resources, gmp.exit)
    for _, call in ipairs { gmp.run, pcall } do
      local entered = gmp.chan()
      local _ <close> = gmp.task(resources.use, resources, function()
        entered:close()
        call(gmp.sleep, 100)
      end)
      entered:recv()
    end
    assert.same({ 1, 2, 3, 4 }, record.closed)
    assert.equal(5, resources:use(identity))
  end)

  it("are closed after an error in a coroutine that nobody closes", function()
    local resources, record = numbered(1)
    for _, fn in ipairs { error, coroutine.yield } do
      assert.is_false((coroutine.resume(coroutine.create(resources.use), resources, fn)))
    end
    assert.same({ 1, 2 }, record.closed)
    assert.equal(3, resources:use(identity))
  end)

  it("are kept after a timeout inside the use", function()
    local resources, record = numbered(1)
    assert.is_false((resources:use(function()
      return gmp.timeout(0, gmp.sleep, 100)
    end)))
    assert.same({}, record.closed)
    assert.equal(1, resources:use(identity))
  end)

  it("leave an error its traceback, and blame the caller once closed", function()
    local resources = numbered(1)
    local function fail()
      error "broken"
    end
    local _, traceback = xpcall(resources.use, debug.traceback, resources, fail)
    assert.matches("broken\nstack traceback:.*in %a+ 'error'", traceback)
    resources:close()
    local _, why = pcall(function()
      resources:use(identity)
    end)
    assert.matches("resources_spec.lua:%d+: use of closed", why)
  end)

  it("lose no place when opening fails, or a waiter gives up", function()
    local outcomes = {
      function()
        return nil, "refused", 111
      end,
      function()
        error "broken"
      end,
      gmp.chan,
    }
    local resources <close> = gmp.resources {
      size = 1,
      open = function()
        return table.remove(outcomes, 1)()
      end,
    }
    assert.same({ nil, "refused", 111 }, { resources:use(error) })
    assert_raises("broken", resources.use, resources, identity)
    local first = resources:use(function(resource)
      assert.is_false(gmp.timeout("1ms", resources.use, resources, error))
      return resource
    end)
    assert.equal(first, resources:use(identity))
  end)

  it("close those that are idle at once, and the others when they come back", function()
    local resources, record = numbered(2)
    local gate, entered = gmp.chan(), gmp.chan()
    local user = gmp.task(resources.use, resources, function()
      entered:close()
      return gate:recv()
    end)
    entered:recv()
    resources:use(identity)
    do
      local _ <close> = resources
    end
    assert.same({ 2 }, record.closed)
    assert_raises("closed resources", resources.use, resources, identity)
    gate:send "finished"
    assert.equal("finished", user:wait())
    resources:close()
    assert.same({ 2, 1 }, record.closed)
  end)

  it("wake those who wait when they close, and by default call :close()", function()
    local resources = gmp.resources { size = 1, open = gmp.chan }
    local channel = resources:use(function(resource)
      local waiter = begin(resources.use, resources, identity)
      resources:close()
      assert_raises("closed resources", waiter.wait, waiter)
      return resource
    end)
    assert.same({ nil, "closed" }, { channel:recv(0) })
  end)

  it("report an error in closing, and keep the one that ended the use", function()
    local result = support.run [[
      local resources = gmp.resources { open = os.time, close = function() error "in close" end }
      print(select(2, pcall(resources.use, resources, function() error("in use", 0) end)))
    ]]
    assert.equal("in use\n", result.stdout)
    assert.matches("in close", result.stderr)
  end)

  it("stay in their heap, and any heap may have some", function()
    local own, reason = numbered(1), "a gmp.resources stays in the heap that made it"
    assert_raises("args[1] to another heap: " .. reason, gmp.offload, print, own)
    assert_raises(reason, gmp.offload, function()
      own:use(print)
    end)
    assert_raises(reason, gmp.shared, "resources", gmp.resources, { open = print })
    local pool <close> = gmp.pool { size = 1, init = gmp.resources, args = { { open = gmp.chan } } }
    assert.equal(
      "userdata",
      pool:run(function()
        return gmp.state():use(type)
      end)
    )
  end)

  it("check their options", function()
    assert_raises("'open' must be a function", gmp.resources, {})
    assert_raises("'close' must be a function", gmp.resources, { open = print, close = 1 })
    assert_raises("'size' must be a positive", gmp.resources, { open = print, size = 0 })
    local resources = numbered(1)
    assert_raises("function expected", resources.use, resources, "text")
  end)
end)
