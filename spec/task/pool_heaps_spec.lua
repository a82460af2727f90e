-- A pool's heaps: what `init` gets and starts, tasks for given heaps, and the spread of the others.
local gmp = require "gmp"
local support = require "spec.support"
local tasks_support = require "spec.support.tasks"

local assert_canceled, assert_raises = tasks_support.assert_canceled, tasks_support.assert_raises

--- A pool in whose heaps gmp.state() is a number from 1.
local function numbered_pool(size, limit)
  local heaps = gmp.atomic()
  return gmp.pool { size = size, limit = limit, init = heaps.add, args = { heaps, 1 } }
end

local function sorted(list)
  table.sort(list)
  return list
end

describe("a pool's init", function()
  it("gets copies of args", function()
    local config = { port = 80 }
    local pool <close> =
      gmp.pool { size = 2, init = table.pack, args = table.pack(config, nil, "c", nil) }
    config.port = 81
    local expected = { { port = 80 }, nil, "c", n = 4 }
    assert.same({ expected, expected }, pool:each(gmp.state))
    assert_raises("args[1].file", gmp.pool, { init = print, args = { { file = io.stdout } } })
    assert_raises("'args' must be a list", gmp.pool, { init = print, args = 1 })
    assert_raises("'args' needs 'init'", gmp.pool, { args = {} })
  end)

  it("has what it started canceled, once the pool is closed and the tasks have ended", function()
    support.program "pool_background"
  end)

  it("is canceled itself if it is still running then", function()
    support.check [[
      local started = gmp.chan(2)
      local pool = gmp.pool { size = 2, init = function() started:send(true); gmp.sleep(100) end }
      started:recv()
      pool:close()
      while gmp.stats().heaps > 1 do gmp.sleep "1ms" end
    ]]
  end)

  it("is canceled when a dropped pool loses the last task that waited for it", function()
    support.program("pool_family", { args = { "dropped" } })
  end)

  for _, case in ipairs { "run", "offload" } do
    it("has a shielded gmp." .. case .. " finish although the pool closes", function()
      support.program("pool_family", { args = { case } })
    end)
  end

  for _, case in ipairs { "init first", "task first", "still queued" } do
    it("has only its own tasks in a group's queue canceled: " .. case, function()
      support.program("pool_family", { args = { case } })
    end)
  end

  it("does not keep close from raising a task's error", function()
    local pool = numbered_pool(1)
    pool:go(error, "untaken")
    assert_raises("untaken", pool.close, pool)
  end)
end)

describe("a pool's heap_limit", function()
  it("holds for its own heaps, in place of the setting", function()
    support.check [[
      local function fill() return #("x"):rep(4096):rep(1024) end
      local small <close> = gmp.pool { size = 1, heap_limit = 1 << 20 }
      assert(select(2, pcall(small.run, small, fill)) == "not enough memory")
      assert(small:run(math.abs, -1) == 1 and gmp.offload(fill))
      gmp.config { heap_limit = 1 << 20 }
      assert(gmp.pool({ size = 1, heap_limit = false }):run(fill))
      assert(not pcall(gmp.pool { size = 1 }.run, gmp.pool { size = 1 }, fill))
    ]]
  end)
end)

describe("pool:each", function()
  it("runs once in every heap, and gives the first results in one order", function()
    local pool <close> = numbered_pool(4)
    local numbers = pool:each(gmp.state)
    assert.same(numbers, pool:run(pool.each, pool, gmp.state))
    assert.same({ 1, 2, 3, 4 }, sorted(numbers))
    assert.same({ 3, 3, 3, 3 }, pool:each(select, "#", 1, nil, nil))
  end)

  it("runs although the limit is used up", function()
    local pool <close> = numbered_pool(2, 1)
    pool:go(gmp.sleep, 100)
    pool:go(gmp.sleep, 100)
    assert.same({ 1, 2 }, sorted(pool:each(gmp.state)))
    pool:cancel()
  end)

  it("lets the other heaps finish before it raises an error", function()
    local pool <close> = numbered_pool(3)
    local failing, finished = gmp.chan(), gmp.atomic()
    assert_raises("in heap 1", pool.each, pool, function()
      if gmp.state() == 1 then
        local _ <close> = failing
        error "in heap 1"
      end
      failing:recv()
      gmp.sleep "2ms"
      finished:add(1)
    end)
    assert.equal(2, finished:load())
  end)

  it("raises one error for all the heaps, and reports none of the others", function()
    local result = support.run [[
      local pool <close> = gmp.pool { size = 3 }
      pool:each(os.time) -- An error is reported if it stays untaken while a heap is slow to start.
      assert(select(2, pcall(pool.each, pool, error, "everywhere", 0)) == "everywhere")
    ]]
    assert.equal("", result.stderr)
  end)

  it("is canceled with its caller, and refused once the pool is closed", function()
    local pool = numbered_pool(2)
    assert.is_false((gmp.timeout("2ms", pool.each, pool, gmp.sleep, 100)))
    pool:close()
    assert_raises("closed pool", pool.each, pool, print)
  end)
end)

describe("pool:on", function()
  for _, limit in ipairs { math.huge, 2 } do
    it("keeps each key's tasks in one heap and in order, with a limit of " .. limit, function()
      local pool <close> = gmp.pool { size = 3, limit = limit, init = table.pack }
      local function count(key)
        local counts = gmp.state()
        counts[key] = (counts[key] or 0) + 1
        return counts[key]
      end
      local tasks = {}
      for i = 0, 299 do
        local key = i % 2 == 0 and i % 10 or "key " .. i % 10
        tasks[i] = pool:on(key):go(count, key)
        pool:go(os.time)
      end
      for i = 0, 299 do
        assert.equal(i // 10 + 1, tasks[i]:wait())
      end
    end)
  end

  it("spreads keys over the heaps, and means the same in every heap", function()
    local pool <close> = numbered_pool(4)
    local counts = { 0, 0, 0, 0 }
    for key = 4, 400, 4 do
      local number = pool:on(key):run(gmp.state)
      counts[number] = counts[number] + 1
    end
    assert.is_true(math.min(table.unpack(counts)) >= 10)
    local function ask(heap)
      return heap:run(gmp.state), pool:on("ann"):run(gmp.state)
    end
    assert.same({ ask(pool:on(8.0)) }, { gmp.offload(ask, pool:on(8)) })
    assert_raises("string or integer expected", pool.on, pool, {})
    assert_raises("no integer representation", pool.on, pool, 0.5)
  end)

  it("keeps its pool open, and obeys its limit and its cancellation", function()
    local heap = numbered_pool(1):on "key"
    collectgarbage()
    assert.equal(1, heap:run(gmp.state))

    local pool <close> = numbered_pool(2, 1)
    pool:go(gmp.sleep, 100)
    local queued = pool:on(1):go(error, "began")
    pool:each(os.time)
    pool:cancel()
    assert_canceled(queued)
  end)

  it("cancels a task that waits for a stuck heap", function()
    support.check [[
      local pool, started = gmp.pool { size = 1 }, gmp.chan()
      pool:on(1):go(function()
        local block = require("probe").block
        started:close()
        block(600)
      end)
      started:recv()
      local task = pool:on(1):go(print)
      pool:cancel()
      assert(gmp.canceled(select(2, pcall(task.wait, task))))
      os.exit(0)
    ]]
  end)
end)

describe("heaps that submit to one pool", function()
  it("have their tasks start in order, and take turns", function()
    support.program "pool_order"
  end)

  it("lose no task as it is waited for, canceled and closed", function()
    support.program("pool_lanes", { args = { "10" } })
  end)
end)

describe("tasks that block", function()
  local cases = { "burst", "slow init", "slow module", "spinning", "blocked", "unblocked" }
  for _, case in ipairs(cases) do
    it("go to the right heaps: " .. case, function()
      support.program("pool_spread", { args = { case } })
    end)
  end
end)
