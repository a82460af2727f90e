-- pool:map over lists that are long enough to be handed out in ranges.
local gmp = require "gmp"
local tasks_support = require "spec.support.tasks"

local assert_canceled, assert_raises = tasks_support.assert_canceled, tasks_support.assert_raises

local function numbers(count)
  local list = {}
  for i = 1, count do
    list[i] = i
  end
  return list
end

describe("pool:map", function()
  it("gives a list as long as the items', though some results are nil", function()
    local pool <close> = gmp.pool { size = 1 }
    assert.equal(20, #pool:map(function(n)
      return n % 4 == 0 or nil
    end, numbers(20)))
  end)

  it("runs each item once, and keeps values of every kind in order", function()
    local pool <close> = gmp.pool { size = 3 }
    local calls, list = gmp.atomic(), {}
    for i = 1, 5000 do
      list[i] = ({ i, i + 0.5, i % 2 == 0, "item " .. i, { i } })[i % 5 + 1]
    end
    local results = pool:map(function(item)
      calls:add(1)
      return item, "ignored"
    end, list)
    assert.same(list, results)
    assert.equal(#list, calls:load())
  end)

  it("uses far fewer goroutines than it has small items", function()
    local pool <close> = gmp.pool { size = 2 }
    local seen, count = {}, 0
    for _, id in ipairs(pool:map(gmp.id, numbers(20000))) do
      count = count + (seen[id] and 0 or 1)
      seen[id] = true
    end
    assert.is_true(count < 10000, count)
  end)

  it("gives each item its own copies, and copies each result as it is returned", function()
    local pool <close> = gmp.pool {
      size = 1,
      init = function()
        return {}
      end,
    }
    local function bump(counter)
      counter.count = counter.count + 1
      return counter.count
    end
    local one, same, ones, lists = { count = 0 }, {}, {}, {}
    for i = 1, 200 do
      same[i], ones[i], lists[i] = one, 1, { i }
    end
    assert.same(ones, pool:map(bump, same))
    assert.same(ones, pool:map(setmetatable({ count = 0 }, { __call = bump }), ones))
    local function bump_context()
      return bump(gmp.context().counter)
    end
    assert.same(ones, gmp.with({ counter = one }, pool.map, pool, bump_context, ones))
    local function reuse_table(number)
      gmp.state()[1] = number
      return gmp.state()
    end
    assert.same(lists, pool:map(reuse_table, numbers(200)))
  end)

  it("ends only the item that exits, and passes no name on", function()
    local pool <close> = gmp.pool { size = 1 }
    local results = pool:map(function(number)
      local name = gmp.name()
      if number % 10 == 3 then
        gmp.name "third"
      elseif number % 10 == 6 then
        gmp.exit()
      end
      return name or number
    end, numbers(300))
    for i = 1, 300 do
      assert.equal(i % 10 ~= 6 and i or nil, results[i])
    end
  end)

  it("runs all the items that block at once", function()
    local pool <close> = gmp.pool { size = 2 }
    local arrived, gate, list = gmp.atomic(), gmp.chan(), numbers(2000)
    local results = pool:map(function(number)
      if number % 4 == 0 then
        if arrived:add(1) == 500 then
          gate:close()
        end
        gate:recv()
      end
      return number
    end, list)
    assert.same(list, results)
  end)

  it("leaves the neighbours of a slow item to other heaps", function()
    local pool <close> = gmp.pool { size = 2 }
    local others, list = gmp.atomic(), numbers(5000)
    local results = pool:map(function(item)
      if item ~= 20 then
        others:add(1)
        return item
      end
      -- No sibling can run under a C function.
      string.gsub("x", "x", function()
        repeat
        until others:load() == 4999
      end)
      return item
    end, list)
    assert.same(list, results)
  end)

  it("keeps to the limit, and then starts items in order", function()
    local pool <close> = gmp.pool { size = 3, limit = 2 }
    local running, pairs_meet = gmp.atomic(), gmp.chan()
    local results = pool:map(function(number)
      local count = running:add(1)
      if number % 2 == 1 then
        pairs_meet:recv()
      else
        pairs_meet:send(true)
      end
      running:add(-1)
      return count
    end, numbers(1000))
    assert.equal(2, math.max(table.unpack(results)))
  end)

  it("keeps its place in the queue ahead of later tasks", function()
    local pool <close> = gmp.pool { size = 2, limit = 1 }
    local begun, gate, ended = gmp.chan(), gmp.chan(), gmp.atomic()
    local map = gmp.task(pool.map, pool, function(number)
      if number == 1 then
        begun:close()
        gate:recv()
      end
      gmp.yield()
      ended:add(1)
    end, numbers(200))
    begun:recv()
    local later = pool:go(ended.load, ended)
    gate:close()
    assert.equal(200, later:wait())
    map:wait()
  end)

  it("stops at the first error", function()
    local pool <close> = gmp.pool { size = 1 }
    local calls = gmp.atomic()
    assert_raises("the hundredth", pool.map, pool, function(number)
      calls:add(1)
      assert(number ~= 100, "the hundredth")
    end, numbers(5000))
    pool:wait()
    assert.is_true(calls:load() < 5000)
  end)

  it("names an item that cannot cross, and refuses such a result", function()
    local pool <close> = gmp.pool { size = 2 }
    local list = numbers(1000)
    assert_raises("result", pool.map, pool, function(number)
      return number == 700 and coroutine.create(print)
    end, list)
    list[700] = { job = coroutine.create(print) }
    assert_raises("list[700].job", pool.map, pool, error, list)
  end)

  it("is canceled with its pool, however small its items", function()
    local pool <close> = gmp.pool { size = 1 }
    local calls = gmp.atomic()
    assert_canceled(gmp.task(pool.map, pool, function(number)
      calls:add(1)
      if number == 100 then
        pool:cancel()
      end
    end, numbers(5000)))
    pool:wait()
    assert.is_true(calls:load() < 5000)
    assert.same({ 1, 2 }, pool:map(math.abs, { -1, -2 }))
  end)

  it("refuses a closed pool, and a length that no memory holds", function()
    local pool = gmp.pool { size = 1 }
    local endless = setmetatable({}, {
      __len = function()
        return math.maxinteger
      end,
    })
    assert_raises("too many items", pool.map, pool, print, endless)
    pool:close()
    assert_raises("closed pool", pool.map, pool, print, { 1 })
  end)
end)
