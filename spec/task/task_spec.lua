-- gmp.run, gmp.offload, gmp.task and gmp.group.
local gmp = require "gmp"
local support = require "spec.support"
local tasks_support = require "spec.support.tasks"

local begin, is_running = tasks_support.begin, tasks_support.is_running
local assert_canceled, assert_raises = tasks_support.assert_canceled, tasks_support.assert_raises

local function echo(...)
  return ...
end

for _, name in ipairs { "run", "offload" } do
  local call = gmp[name]
  describe("gmp." .. name, function()
    it("returns every result, from another goroutine", function()
      assert.same({ n = 0 }, table.pack(call(echo)))
      assert.same({ n = 1 }, table.pack(call(echo, nil)))
      assert.same({ n = 4, 1, nil, { 2.5 } }, table.pack(call(echo, 1, nil, { 2.5 }, nil)))
      assert.equal(5000, select("#", call(echo, table.unpack({}, 1, 5000))))
      assert.equal(math.mininteger, call(echo, math.mininteger))
      assert.not_equal(gmp.id(), call(gmp.id))
    end)

    it("raises the function's error, whatever its type", function()
      assert.same({ false, { code = 7 } }, { pcall(call, error, { code = 7 }) })
      assert.same(table.pack(pcall(error)), table.pack(pcall(call, error)))
      assert_raises("bad argument #1", call, 42)
    end)

    it("returns nothing after gmp.exit", function()
      assert.equal(0, select("#", call(gmp.exit)))
    end)

    it("cancels its work when it is canceled", function()
      local started, stopped = gmp.chan(1), gmp.chan(1)
      local caller = gmp.task(call, function()
        local _ <close> = gmp.defer(stopped.send, stopped, true)
        started:send(true)
        while true do
        end
      end)
      started:recv()
      caller:cancel()
      assert_canceled(caller)
      assert.is_true(stopped:recv())
    end)
  end)
end

describe("gmp.run", function()
  it("passes values and errors by reference", function()
    local value = {}
    assert.equal(value, gmp.run(echo, value))
    assert.equal(value, select(2, pcall(gmp.run, error, value)))
  end)

  it("returns what its work had received when both were canceled", function()
    local ch = gmp.chan()
    local caller = gmp.task(gmp.run, ch.recv, ch)
    ch:send "kept"
    caller:cancel()
    assert.equal("kept", caller:wait())
  end)

  it("waits for the clean-up of canceled work", function()
    local started, cleaned = gmp.chan(), false
    local caller = gmp.task(gmp.run, function()
      local _ <close> = gmp.defer(function()
        gmp.sleep "150ms"
        cleaned = true
      end)
      started:close()
      gmp.sleep(100)
    end)
    started:recv()
    caller:close()
    assert.is_true(cleaned)
  end)

  it("keeps siblings that share a result from preempting each other", function()
    support.check [[
      local source = gmp.task(function() return { total = 0 } end)
      local function add(task)
        local shared = task:wait()
        local before, start = shared.total, os.clock()
        while os.clock() - start < 0.05 do end
        shared.total = before + 1
      end
      local first, second = gmp.task(add, source), gmp.task(add, source)
      first:wait()
      second:wait()
      assert(source:wait().total == 2)
    ]]
  end)
end)

describe("gmp.offload", function()
  it("raises when a result cannot cross", function()
    assert_raises("result", gmp.offload, coroutine.create, echo)
  end)

  it("does not wait for canceled work that is stuck in a foreign call, on any clock", function()
    support.check [[
      gmp.config { clock = "manual" }
      local started = gmp.chan()
      local function stick()
        local block = require("probe").block
        started:send(true)
        block(600)
      end
      local group = gmp.group()
      group:spawn(stick)
      local caller, waiter = gmp.task(gmp.offload, stick), gmp.task(group.wait, group)
      started:recv()
      started:recv()
      caller:close()
      waiter:close()
      os.exit(0)
    ]]
  end)
end)

describe("a task", function()
  it("gives its results to every waiter, every time", function()
    local gate = gmp.chan()
    local task = gmp.task(gate.recv, gate)
    local other = begin(task.wait, task)
    gate:send "value"
    assert.same({ "value", "value", "value" }, { task:wait(), other:wait(), task:wait() })
  end)

  it("has one channel that closes at its end", function()
    local task = gmp.task(gmp.yield)
    assert.equal(task:done(), task:done())
    assert.same({ 1, nil, "closed" }, { gmp.select { task:done() } })
    task = gmp.task(echo)
    task:wait()
    assert.same({ nil, "closed" }, { task:done():recv(0) })
  end)

  it("never begins if it is canceled first", function()
    local task = gmp.task(error, "began")
    task:cancel()
    assert_canceled(task)
  end)

  it("goes on when its waiter gives up", function()
    local gate = gmp.chan()
    local task = gmp.task(gate.recv, gate)
    assert.is_false((gmp.timeout("1ms", task.wait, task)))
    gate:send(1)
    assert.equal(1, task:wait())
  end)

  it("is canceled and awaited by closing, even in a canceled scope", function()
    local task
    local owner = begin(function()
      local child <close> = begin(gmp.sleep, 100)
      task = child
      gmp.sleep(100)
    end)
    repeat
      gmp.yield()
    until task
    owner:close()
    assert.is_false(is_running(task))
    task:close()
  end)
end)

describe("an error in a task", function()
  it("is reported after a second if nobody takes it, and can still be taken", function()
    support.check [[
      local reports = gmp.chan(2)
      gmp.config { on_error = function(err, traceback) reports:send(err .. "\n" .. traceback) end }
      local taken, start = gmp.task(error, "taken"), gmp.now()
      taken:done():recv()
      pcall(taken.wait, taken)
      local task = gmp.task(function() error "untaken" end)
      assert(reports:recv():find "untaken.*traceback" and gmp.now() - start >= 1 and #reports == 0)
      assert(select(2, pcall(task.wait, task)):find "untaken")
    ]]
  end)

  it("is reported at close, unless it was taken or is a cancellation that was asked for", function()
    local result = support.run [[
      gmp.task(error, "ignored"):done():recv()
      local closed = gmp.task(error, "closed")
      gmp.yield()
      closed:close()
      pcall(gmp.run, error, "taken")
      pcall(gmp.offload, error, "taken")
      local sleeper = gmp.task(gmp.sleep, 100)
      gmp.yield()
      sleeper:close()
    ]]
    assert.equal(0, result.status)
    assert.matches("ignored", result.stderr)
    assert.matches("closed", result.stderr)
    assert.not_matches("taken", result.stderr)
    assert.not_matches("cancel", result.stderr)
  end)
end)

describe("a group", function()
  it("queues work beyond its limit without blocking or a goroutine for each", function()
    local group <close> = gmp.group { limit = 5 }
    local before, inside, most, order = gmp.stats().goroutines, 0, 0, {}
    for i = 1, 200 do
      group:go(function()
        order[#order + 1] = i
        inside = inside + 1
        most = math.max(most, inside)
        gmp.sleep(1e-5)
        inside = inside - 1
      end)
    end
    assert.equal(0, #order)
    assert.is_true(gmp.stats().goroutines - before <= 6)
    group:wait()
    assert.same({ 5, 200 }, { most, #order })
    for i = 1, 200 do
      assert.equal(i, order[i])
    end
  end)

  it("passes arguments and results through its queue", function()
    local group <close> = gmp.group { limit = 1 }
    group:go(gmp.yield)
    local sibling, remote = group:go(echo, nil, 2, nil), group:spawn(echo, nil, 2, nil)
    assert.same({ n = 3, nil, 2 }, table.pack(sibling:wait()))
    assert.same({ n = 3, nil, 2 }, table.pack(remote:wait()))
  end)

  it("raises its first error itself, having canceled the rest, and can be used again", function()
    local group, failure = gmp.group { limit = 2 }, {}
    local sleeper = group:go(gmp.sleep, 100)
    local other_waiter = begin(pcall, group.wait, group)
    group:go(error, failure)
    local queued = group:go(error, "began")
    assert.equal(failure, select(2, pcall(group.wait, group)))
    assert.equal(failure, select(2, other_waiter:wait()))
    assert_canceled(sleeper)
    assert_canceled(queued)
    assert.equal(1, group:go(echo, 1):wait())
    group:wait()
  end)

  it("reports the errors that come after the first", function()
    local result = support.run [[
      local group = gmp.group()
      group:go(function() pcall(gmp.sleep, 100); error "second" end)
      group:go(error, "first")
      assert(select(2, pcall(group.wait, group)) == "first")
    ]]
    assert.matches("second", result.stderr)
    assert.not_matches("first", result.stderr)
  end)

  it("starts nothing from :cancel() until :wait() has returned normally", function()
    local group = gmp.group()
    local sleeper = group:go(gmp.sleep, 100)
    gmp.yield()
    group:cancel()
    assert_canceled(sleeper)
    assert_canceled(group:go(error, "began"))
    assert_canceled(group:spawn(error, "began"))
    group:wait()
    assert.equal(1, group:go(echo, 1):wait())
  end)

  it("ends a queued task as soon as that is canceled", function()
    local group <close> = gmp.group { limit = 1 }
    local running <close> = group:go(gmp.sleep, 100)
    local queued = group:go(error, "began")
    gmp.yield()
    queued:cancel()
    assert_canceled(queued)
    assert.is_true(is_running(running))
  end)

  it("holds producers in :ready() until there is room", function()
    local group <close> = gmp.group { limit = 2 }
    local producers <close> = gmp.group()
    local submitted, finished = 0, 0
    for _ = 1, 4 do
      producers:go(function()
        for _ = 1, 20 do
          group:ready()
          submitted = submitted + 1
          assert.is_true(submitted - finished <= 2)
          group:go(function()
            gmp.yield()
            finished = finished + 1
          end)
        end
      end)
    end
    producers:wait()
    group:wait()
    assert.equal(80, finished)
  end)

  it("wakes every caller of :ready() while the room lasts", function()
    local group <close> = gmp.group { limit = 1 }
    local running = group:go(gmp.sleep, 100)
    local first, second = begin(group.ready, group), begin(group.ready, group)
    assert.is_false((gmp.timeout("1ms", group.ready, group)))
    running:cancel()
    first:wait()
    second:wait()
  end)

  it("is canceled along with its waiter", function()
    local group = gmp.group()
    local sibling, remote = group:go(gmp.sleep, 100), group:spawn(gmp.sleep, 100)
    assert.same({ false, "timeout" }, { gmp.timeout("2ms", group.wait, group) })
    assert.is_false(is_running(sibling))
    assert_canceled(remote)
    assert.equal(1, group:go(echo, 1):wait())
  end)

  it("waits at the end of its scope, and raises there", function()
    assert_raises("late", function()
      local group <close> = gmp.group()
      group:go(error, "late")
    end)
  end)

  it("cancels when its scope ends by an error, and keeps that error", function()
    local sleeper
    assert_raises("scope", function()
      local group <close> = gmp.group()
      sleeper = group:go(gmp.sleep, 100)
      error "scope"
    end)
    assert.is_false(is_running(sleeper))
  end)

  it(
    "raises the cause when its scope ends by waiting for a task that a failure canceled",
    function()
      assert_raises("cause", function()
        local group <close> = gmp.group()
        local sleeper = group:go(gmp.sleep, 100)
        group:go(error, "cause")
        sleeper:wait()
      end)
    end
  )

  it("checks its options", function()
    assert_raises("limt", gmp.group, { limt = 1 })
    for _, limit in ipairs { 0, -1, 1.5, "many", true } do
      assert_raises("'limit' must be a positive integer", gmp.group, { limit = limit })
    end
    gmp.group({ limit = math.huge }):ready()
  end)

  it("frees running and queued tasks at close", function()
    support.check [[
      local group = gmp.group { limit = 2 }
      for _ = 1, 5 do
        group:go(gmp.sleep, 100)
        group:spawn(function() gmp.sleep(100); group:cancel() end)
      end
      gmp.yield()
    ]]
  end)
end)
