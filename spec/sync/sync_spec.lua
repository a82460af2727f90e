-- Wait groups, locks and their kin among siblings. sync_heaps_spec.lua races them across heaps.
local gmp = require "gmp"
local support = require "spec.support"
local tasks_support = require "spec.support.tasks"

local begin, is_running = tasks_support.begin, tasks_support.is_running
local assert_canceled, assert_raises = tasks_support.assert_canceled, tasks_support.assert_raises

-- Kilobytes allocated by a thousand calls, after a first.
local function allocated_by(fn)
  fn()
  collectgarbage "stop"
  local before = collectgarbage "count"
  for _ = 1, 1000 do
    fn()
  end
  local after = collectgarbage "count"
  collectgarbage "restart"
  return after - before
end

describe("a wait group", function()
  it("releases every waiter when the counter reaches zero, and can be used again", function()
    local wg = gmp.waitgroup()
    wg:wait()
    for _ = 1, 3 do
      wg:add(2)
      local first, second = begin(wg.wait, wg), begin(wg.wait, wg)
      wg:done()
      gmp.yield()
      assert.is_true(is_running(first) and is_running(second))
      wg:done()
      first:wait()
      second:wait()
    end
  end)

  it("releases a waiter even if the counter rises again before it runs", function()
    local wg = gmp.waitgroup()
    wg:add()
    local waiter = begin(wg.wait, wg)
    wg:done()
    wg:add(1)
    waiter:wait()
  end)

  it("refuses a counter out of range, and keeps the one it had", function()
    local wg = gmp.waitgroup()
    assert_raises("negative waitgroup counter", wg.done, wg)
    wg:add(math.maxinteger)
    assert_raises("overflows", wg.add, wg, 1)
    assert_raises("no integer representation", wg.add, wg, 0.5)
    wg:add(-math.maxinteger)
    wg:wait()
  end)

  it("can be given up on", function()
    local wg = gmp.waitgroup()
    wg:add(1)
    assert.same({ false, "timeout" }, { gmp.timeout("1ms", wg.wait, wg) })
  end)
end)

describe("a mutex", function()
  it("serves waiters in order, and lets nobody overtake them", function()
    local mutex, order, tasks = gmp.mutex(), {}, {}
    mutex:lock()
    for i = 1, 200 do
      tasks[i] = begin(function()
        local _ <close> = mutex:lock()
        order[#order + 1] = i
      end)
    end
    mutex:unlock()
    assert.is_false(mutex:trylock())
    for i, task in ipairs(tasks) do
      task:wait()
      assert.equal(i, order[i])
    end
    assert.is_true(mutex:trylock())
  end)

  it("refuses to be unlocked twice", function()
    local mutex = gmp.mutex()
    assert_raises("unlock of unlocked mutex", mutex.unlock, mutex)
    mutex:lock()
    gmp.run(mutex.unlock, mutex)
    assert_raises("unlock of unlocked mutex", mutex.unlock, mutex)
  end)

  it("names the type that a method expected", function()
    assert_raises("gmp.mutex expected", gmp.mutex().lock, gmp.waitgroup())
    assert_raises("gmp.rwmutex expected", gmp.rwmutex().rlock, gmp.mutex())
    assert_raises("gmp.guard expected", gmp.mutex():lock().close, io.stdout)
    assert_raises("gmp.mutex expected", gmp.cond, gmp.semaphore(1))
  end)

  it("passes over a waiter that was canceled", function()
    local mutex = gmp.mutex()
    mutex:lock()
    local first, second = begin(mutex.lock, mutex), begin(mutex.lock, mutex)
    first:cancel()
    mutex:unlock()
    assert_canceled(first)
    second:wait()
    assert.is_false(mutex:trylock())
  end)

  it("belongs to a waiter that was handed it before being canceled", function()
    local mutex, held = gmp.mutex(), false
    mutex:lock()
    local task = begin(function()
      local _ <close> = mutex:lock()
      held = true
    end)
    mutex:unlock()
    task:cancel()
    task:wait()
    assert.is_true(held)
    assert.is_true(mutex:trylock())
  end)
end)

for _, kind in ipairs {
  { name = "mutex", new = gmp.mutex, take = "lock", give = "unlock", try = "trylock" },
  { name = "read lock", new = gmp.rwmutex, take = "rlock", give = "runlock", try = "trylock" },
  {
    name = "semaphore",
    new = gmp.semaphore,
    take = "acquire",
    give = "release",
    try = "tryacquire",
  },
} do
  describe("the guard of a " .. kind.name, function()
    local lock, take, give, try
    before_each(function()
      lock = kind.new(1)
      take, give, try = lock[kind.take], lock[kind.give], lock[kind.try]
    end)

    it("releases when its scope ends by an error", function()
      assert_raises("inside", function()
        local _ <close> = take(lock)
        error "inside"
      end)
      assert.is_true(try(lock))
    end)

    it("leaves another's hold alone after an explicit release", function()
      do
        local _ <close> = take(lock)
        give(lock)
        gmp.run(take, lock)
      end
      assert.is_false(try(lock))
    end)

    it("leaves another's hold alone after a release by a sibling or another heap", function()
      for _, elsewhere in ipairs { gmp.run, gmp.offload } do
        do
          local _ <close> = take(lock)
          elsewhere(give, lock)
          gmp.run(take, lock)
        end
        assert.is_false(try(lock))
        give(lock)
      end
    end)

    it("releases only once", function()
      local guard = take(lock)
      do
        local _ <close> = guard
      end
      gmp.run(take, lock)
      do
        local _ <close> = guard
      end
      guard:close()
      assert.is_false(try(lock))
      give(lock)

      guard = take(lock)
      guard:close()
      take(lock)
      guard:close()
      assert.is_false(try(lock))
    end)

    it("can be handed to another goroutine", function()
      local group <close> = gmp.group()
      for _ = 1, 5 do
        local guard = take(lock)
        group:go(function()
          local _ <close> = guard
          assert.is_false(try(lock))
          guard:close()
          gmp.yield()
        end)
      end
      group:wait()
      assert.is_true(try(lock))
    end)

    it("keeps its lock alive", function()
      local guard = take(lock)
      local weak = setmetatable({ lock }, { __mode = "v" })
      lock = nil
      collectgarbage()
      guard:close()
      assert.is_true(try(weak[1]))
    end)

    it("is not allocated each time", function()
      assert.is_true(allocated_by(function()
        take(lock)
        give(lock)
        local _ <close> = take(lock)
      end) < 1)
    end)
  end)
end

describe("the guards of a semaphore that others release too", function()
  local function free_permits(semaphore)
    local count = 0
    while semaphore:tryacquire() do
      count = count + 1
    end
    return count
  end

  it("free no later hold, while some permits are always out", function()
    local semaphore = gmp.semaphore(3)
    local first = gmp.run(semaphore.acquire, semaphore)
    local second = gmp.run(semaphore.acquire, semaphore)
    semaphore:release()
    gmp.run(semaphore.acquire, semaphore)
    first:close()
    second:close()
    assert.equal(2, free_permits(semaphore))
  end)

  it("lose no permit, whichever holds those releases were meant for", function()
    local semaphore, guards = gmp.semaphore(500), {}
    for _ = 1, 500 do
      local action = #guards == 0 and 1 or math.random(5)
      if action <= 3 then
        guards[#guards + 1] = gmp.run(semaphore.acquire, semaphore)
      elseif action == 4 then
        table.remove(guards, math.random(#guards)):close()
      else
        table.remove(guards, math.random(#guards))
        semaphore:release()
      end
    end
    assert.equal(500 - #guards, free_permits(semaphore))
  end)
end)

describe("a mutex's guard that was handed on", function()
  it("leaves its taker's next hold alone after an explicit unlock", function()
    local mutex = gmp.mutex()
    local guard = mutex:lock()
    gmp.run(mutex.unlock, mutex)
    mutex:lock()
    gmp.run(guard.close, guard)
    assert.is_false(mutex:trylock())
  end)
end)

describe("a reader-writer lock", function()
  it("admits many readers, or one writer", function()
    local lock = gmp.rwmutex()
    lock:rlock()
    gmp.run(lock.rlock, lock)
    assert.is_false(lock:trylock())
    assert_raises("unlock of unlocked mutex", lock.unlock, lock)
    lock:runlock()
    lock:runlock()
    assert.is_true(lock:trylock())
    assert.is_false(lock:tryrlock())
    assert_raises("has no reader", lock.runlock, lock)
  end)

  it("queues new readers behind a writer, then admits them together", function()
    local lock = gmp.rwmutex()
    lock:rlock()
    local writer = begin(lock.lock, lock)
    local first, second = begin(lock.rlock, lock), begin(lock.rlock, lock)
    lock:runlock()
    writer:wait()
    assert.is_true(is_running(first) and is_running(second))
    lock:unlock()
    first:wait()
    second:wait()
  end)

  it("admits the readers behind a writer that gives up", function()
    local lock = gmp.rwmutex()
    lock:rlock()
    local writer, reader = begin(lock.lock, lock), begin(lock.rlock, lock)
    writer:cancel()
    reader:wait()
    assert_canceled(writer)
  end)
end)

describe("a semaphore", function()
  it("admits as many as it has permits", function()
    local semaphore, inside, most = gmp.semaphore(3), 0, 0
    local group <close> = gmp.group()
    for _ = 1, 50 do
      group:go(function()
        local _ <close> = semaphore:acquire()
        inside = inside + 1
        most = math.max(most, inside)
        gmp.sleep(1e-4)
        inside = inside - 1
      end)
    end
    group:wait()
    assert.equal(3, most)
  end)

  it("gives each permit a guard of its own", function()
    local semaphore = gmp.semaphore(2)
    local first, second = semaphore:acquire(), semaphore:acquire()
    first:close()
    first:close()
    assert.same({ true, false }, { semaphore:tryacquire(), semaphore:tryacquire() })
    second:close()
    assert.is_true(semaphore:tryacquire())
  end)

  it("refuses misuse", function()
    assert_raises("at least one permit", gmp.semaphore, 0)
    local semaphore = gmp.semaphore(1)
    assert_raises("has all its permits", semaphore.release, semaphore)
  end)
end)

describe("a condition variable", function()
  local mutex, cond
  before_each(function()
    mutex = gmp.mutex()
    cond = gmp.cond(mutex)
  end)

  local function wait()
    local _ <close> = mutex:lock()
    cond:wait()
    assert.is_false(mutex:trylock())
  end

  it("wakes one waiter for each signal, oldest first, and keeps no signal for later", function()
    cond:signal()
    local waiters = { begin(wait), begin(wait), begin(wait) }
    for _, waiter in ipairs(waiters) do
      gmp.yield()
      assert.is_true(is_running(waiter))
      cond:signal()
      waiter:wait()
    end
    assert.is_true(mutex:trylock())
  end)

  it("wakes on a broadcast only those who were waiting", function()
    local first, second = begin(wait), begin(wait)
    cond:broadcast()
    local late <close> = begin(wait)
    first:wait()
    second:wait()
    assert.is_true(is_running(late))
  end)

  it("raises cancellation only once it has the mutex again", function()
    local waiter = begin(wait)
    mutex:lock()
    waiter:cancel()
    gmp.yield()
    assert.is_true(is_running(waiter))
    mutex:unlock()
    assert_canceled(waiter)
    assert.is_true(mutex:trylock())
  end)

  it("loses no signal to a cancellation, whichever comes first", function()
    local first, second, third = begin(wait), begin(wait), begin(wait)
    first:cancel()
    cond:signal()
    second:cancel()
    assert_canceled(first)
    second:wait()
    assert.is_true(is_running(third))
    third:close()
  end)

  it("times out with the mutex held", function()
    mutex:lock()
    assert.is_false((gmp.timeout("1ms", cond.wait, cond)))
    mutex:unlock()
  end)

  it("needs its mutex locked", function()
    assert_raises("mutex is not locked", cond.wait, cond)
  end)
end)

describe("once", function()
  it("holds other callers until the first returns, and gives all its results", function()
    local once, gate, calls, shared = gmp.once(), gmp.chan(), 0, {}
    local function load(value)
      calls = calls + 1
      gate:recv()
      return value, nil, 3
    end
    local first, second = begin(once.call, once, load, shared), begin(once.call, once, load)
    assert.is_true(is_running(second))
    gate:close()
    for _, results in ipairs { { first:wait() }, { second:wait() }, { once:call(load) } } do
      assert.equal(shared, results[1])
      assert.equal(3, results[3])
    end
    assert.equal(1, calls)
  end)

  it("counts a call that raised, and shows later callers the error", function()
    local once = gmp.once()
    assert_raises("broken", once.call, once, error, "broken")
    assert.same({ nil, "broken" }, { once:call(error, "again") })
  end)

  it("does not count a call that was canceled or exited", function()
    local once = gmp.once()
    local first = begin(once.call, once, gmp.sleep, 100)
    local second = begin(once.call, once, gmp.exit)
    local third = begin(once.call, once, math.abs, -3)
    first:cancel()
    assert.same({}, { second:wait() })
    assert.equal(3, third:wait())
  end)

  it("stays in its heap", function()
    assert_raises("stays in the heap", gmp.spawn, print, gmp.once())
  end)
end)

describe("a rate limiter", function()
  it("allows a burst, and no more", function()
    local rate = gmp.rate(1e-3, 3)
    assert.same(
      { true, true, true, false },
      { rate:allow(), rate:allow(), rate:allow(), rate:allow() }
    )
    rate = gmp.rate(1e-300)
    assert.same({ true, false }, { rate:allow(), rate:allow() })
    rate = gmp.rate(math.huge)
    assert.same({ true, true }, { rate:allow(), rate:allow() })
  end)

  it("serves waiters in order and on time, charging nothing to those who give up", function()
    support.check [[
      gmp.test(function()
        local rate, group, served = gmp.rate(4, 2), gmp.group(), {}
        for i = 1, 8 do
          group:go(function()
            if gmp.timeout((i == 3 or i == 5) and 0.1 or 10, rate.wait, rate) then
              served[#served + 1] = ("%d@%g"):format(i, gmp.now())
            end
          end)
        end
        group:wait()
        served = table.concat(served, " ")
        assert(served == "1@0 2@0 4@0.25 6@0.5 7@0.75 8@1", served)
      end)
    ]]
  end)

  it("does not let its waiters through together after a stall", function()
    support.check [[
      gmp.config { clock = "manual" }
      local rate, served = gmp.rate(1), 0
      for _ = 1, 10 do gmp.go(function() rate:wait(); served = served + 1 end) end
      gmp.step(10)
      gmp.advance(100)
      gmp.step(10)
      assert(served == 2, served)
    ]]
  end)

  it("refuses a rate or burst that is not positive", function()
    assert_raises("rate must be positive", gmp.rate, 0)
    assert_raises("rate must be positive", gmp.rate, 0 / 0)
    assert_raises("burst must be at least 1", gmp.rate, 1, 0)
  end)
end)

describe("an atomic", function()
  it("loads, stores, adds and swaps", function()
    assert.equal(0, gmp.atomic():load())
    local n = gmp.atomic(5)
    assert.equal(7, n:add(2))
    assert.same({ false, true, 1 }, { n:cas(5, 0), n:cas(7, 1), n:load() })
    n:store(math.maxinteger)
    assert.equal(math.mininteger, n:add(1))
    assert_raises("no integer representation", n.add, n, 0.5)
  end)
end)

describe("a canceled goroutine", function()
  it("can release and try, but not wait, even for what is free", function()
    local mutex, semaphore, wg, rate = gmp.mutex(), gmp.semaphore(1), gmp.waitgroup(), gmp.rate(1)
    local task = begin(function()
      local _ <close> = mutex:lock()
      semaphore:acquire()
      pcall(gmp.sleep, 100)
      semaphore:release()
      return (pcall(semaphore.acquire, semaphore)), (pcall(wg.wait, wg)), (pcall(rate.wait, rate))
    end)
    task:cancel()
    assert.same({ false, false, false }, { task:wait() })
    assert.is_true(mutex:trylock() and semaphore:tryacquire() and rate:allow())
  end)
end)

describe("a deadlock on a lock", function()
  it("is reported by name", function()
    local result = support.run "local m = gmp.mutex(); m:lock(); m:lock()"
    assert.equal(1, result.status)
    assert.matches("deadlock.*mutex lock", result.stderr)
  end)
end)
