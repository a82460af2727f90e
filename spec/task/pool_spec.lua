-- gmp.pool.
local gmp = require "gmp"
local support = require "spec.support"
local tasks_support = require "spec.support.tasks"

local assert_canceled, assert_raises = tasks_support.assert_canceled, tasks_support.assert_raises

local function square(n)
  return n * n
end

describe("a pool", function()
  it("runs tasks, and maps a list in order", function()
    local pool <close> = gmp.pool { size = 3 }
    assert.equal(49, pool:go(square, 7):wait())
    assert.same({ "a", nil, { 1 } }, { pool:run(select, 1, "a", nil, { 1 }) })
    local list, squares = {}, {}
    for i = 1, 500 do
      list[i], squares[i] = i, i * i
    end
    assert.same(squares, pool:map(square, list))
    assert.same({}, pool:map(square, {}))
    assert.same({ 1, nil, 3 }, pool:map(tonumber, { "1", "x", "3" }))
    assert.same({ 2 }, pool:map(math.modf, { 2.5 }))
  end)

  it("runs init once in each heap, and keeps its result there", function()
    local heaps = gmp.atomic()
    local pool <close> = gmp.pool {
      size = 2,
      init = function()
        return { number = heaps:add(1), calls = 0 }
      end,
    }
    local calls = {}
    for _ = 1, 50 do
      local number, count = pool:run(function()
        local state = gmp.state()
        state.calls = state.calls + 1
        return state.number, state.calls
      end)
      calls[number] = (calls[number] or 0) + 1
      assert.equal(calls[number], count)
    end
    assert.is_true(heaps:load() <= 2)
    assert.is_nil(gmp.state())
  end)

  it("fails its tasks with the error of init", function()
    support.check [[
      local pool <close> = gmp.pool { size = 1, init = function() error "no database" end }
      for _ = 1, 3 do
        assert(select(2, pcall(pool.run, pool, print)):find "no database")
      end
    ]]
  end)

  it("does not let a stuck heap hold up the tasks behind it", function()
    support.check [[
      local pool, started = gmp.pool { size = 2 }, gmp.chan()
      pool:go(function()
        local block = require("probe").block
        started:close()
        block(600)
      end)
      local tasks = {}
      for i = 1, 200 do tasks[i] = pool:go(math.abs, -i) end
      for i, task in ipairs(tasks) do assert(task:wait() == i) end
      started:recv()
      os.exit(0)
    ]]
  end)

  -- With one P, a heap is never passed over merely because the kernel has set its thread aside.
  it("spreads tasks that stay over its heaps", function()
    local source = [[
      local heaps, places, counts = gmp.atomic(), gmp.chan(1), { 0, 0, 0, 0 }
      local pool = gmp.pool { size = 4, init = function() return heaps:add(1) end }
      while heaps:load() < 4 do gmp.sleep "1ms" end
      for _ = 1, 400 do
        pool:go(function() places:send(gmp.state()); gmp.sleep(100) end)
        local place = places:recv()
        counts[place] = counts[place] + 1
      end
      assert(math.min(table.unpack(counts)) >= 80, table.concat(counts, " "))
    ]]
    support.check(source, { env = { GMPMAXPROCS = 1 } })
  end)

  it("raises from :wait() the first error that no task:wait() took", function()
    support.check [[
      gmp.config { on_error = function(err) assert(err == "third") end }
      local pool <close> = gmp.pool { size = 1 }
      local first = pool:go(error, "first")
      pool:go(error, "second")
      pool:go(error, "third")
      assert(pool:run(math.abs, -1) == 1)
      collectgarbage()
      assert(select(2, pcall(first.wait, first)) == "first")
      assert(select(2, pcall(pool.run, pool, error, "own")) == "own")
      assert(select(2, pcall(pool.wait, pool)) == "second")
      pool:wait()
    ]]
  end)

  it("ends a map at its first error, and leaves other tasks alone", function()
    local pool <close> = gmp.pool { size = 2 }
    local gate = gmp.chan()
    local other = pool:go(function()
      return gate:recv()
    end)
    assert_raises("bad argument", pool.map, pool, gmp.sleep, { 100, 100, false, 100 })
    gate:send "untouched"
    assert.equal("untouched", other:wait())
  end)

  it("starts nothing when an item of a map cannot cross", function()
    local pool <close> = gmp.pool { size = 1 }
    local calls = gmp.atomic()
    assert.has_error(function()
      pool:map(function()
        calls:add(1)
      end, { 1, 2, coroutine.create(print) })
    end)
    pool:wait()
    assert.equal(0, calls:load())
  end)

  it("cancels the work of a canceled run or map", function()
    local pool <close> = gmp.pool { size = 2, limit = 2 }
    assert.is_false((gmp.timeout("2ms", pool.run, pool, gmp.sleep, 100)))
    assert.is_false((gmp.timeout("2ms", pool.map, pool, gmp.sleep, { 100, 100, 100, 100 })))
    pool:wait()
  end)

  it("gives each of many callers its own outcome, while others fail and time out", function()
    local pool <close> = gmp.pool { size = 2 }
    local callers <close> = gmp.group()
    for caller = 1, 200 do
      callers:go(function()
        for round = 1, 4 do
          local number = 1000 * round + caller
          assert.same({ number }, pool:run(select, 1, { number }))
          if caller % 3 == 0 then
            assert.same({ false, { number } }, { pcall(pool.run, pool, error, { number }) })
          elseif caller % 7 == 0 then
            assert.is_false((gmp.timeout("1ms", pool.run, pool, gmp.sleep, 100)))
          end
          assert.equal(number * number, pool:on(caller):run(square, number))
        end
      end)
    end
  end)

  it("can be canceled, and then used again", function()
    local pool <close> = gmp.pool { size = 2, limit = 1 }
    local running, queued = pool:go(gmp.sleep, 100), pool:go(error, "began")
    assert.is_false((gmp.timeout("1ms", pool.ready, pool)))
    pool:cancel()
    assert_canceled(running)
    assert_canceled(queued)
    assert_canceled(pool:go(error, "began"))
    pool:wait()
    pool:ready()
    assert.equal(4, pool:run(square, 2))
  end)

  it("lets another heap wait for its tasks", function()
    local pool <close> = gmp.pool { size = 1 }
    assert.equal(
      9,
      gmp.offload(function(task)
        return task:wait()
      end, pool:go(square, 3))
    )
  end)

  it("refuses work once closed, and may be closed twice", function()
    local pool = gmp.pool { size = 1 }
    local task = pool:go(square, 3)
    pool:close()
    pool:close()
    assert.equal(9, task:wait())
    assert_raises("closed pool", pool.go, pool, square, 1)
    assert_raises("closed pool", pool.map, pool, square, { 1 })
  end)

  it("checks its options", function()
    assert_raises("'size' must be a positive integer", gmp.pool, { size = 0 })
    assert_raises("'size' must be at most", gmp.pool, { size = math.huge })
    assert_raises("'init' must be a function", gmp.pool, { init = 1 })
    assert_raises("workers", gmp.pool, { workers = 1 })
  end)

  it("ends its heaps when closed, or when nobody holds it and its work is done", function()
    support.check [[
      local heaps, results = gmp.stats().heaps, gmp.chan()
      local closed = gmp.pool { size = 3 }
      closed:close()
      local function submit()
        local pool = gmp.pool { size = 3, limit = 1 }
        for i = 1, 5 do pool:go(function() results:send(i) end) end
      end
      submit()
      collectgarbage()
      for i = 1, 5 do assert(results:recv() == i) end
      while gmp.stats().heaps > heaps do gmp.sleep "1ms" end
    ]]
  end)

  it("fails its tasks and never hangs, wherever its heaps run out of memory", function()
    support.program "pool_out_of_memory"
  end)

  it("shows a deadlocked call's own work as it was, not as the error leaves it", function()
    for _, call in ipairs {
      "gmp.run(stuck)",
      "gmp.offload(stuck)",
      "pool:run(stuck)",
      "pool:map(stuck, { 1 })",
      "pool:each(stuck)",
      "pool:go(stuck); pool:wait()",
    } do
      support.check(([[
        local pool = gmp.pool { size = 1 }
        local function stuck() gmp.chan():send(1) end
        local _, report = pcall(function() %s end)
        assert(report:find "deadlock" and report:find "%%[chan send", report)
      ]]):format(call))
    end
  end)

  it("hides no deadlock while it is idle", function()
    local result = support.run "local pool = gmp.pool(); pool:run(math.abs, 1); gmp.chan():recv()"
    assert.equal(1, result.status)
    assert.matches("deadlock", result.stderr)
  end)

  it("is freed at close with tasks running and queued", function()
    support.check [[
      local pool = gmp.pool { size = 2, limit = 3 }
      pool:run(function() return pool end)
      for _ = 1, 10 do pool:go(function() gmp.sleep(100); pool:cancel() end) end
    ]]
  end)
end)
