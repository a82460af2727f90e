-- go_behaviour.lua go|spawn PROCS: checks each behaviour with goroutines that are started that way.
-- It prints each name first, so the last one is that of a behaviour that failed or hung.
local gmp = require "gmp"

local way = arg[1]
gmp.config { procs = tonumber(arg[2]), slice = "1ms" }
io.stdout:setvbuf "line"

local ROUNDS = (os.getenv "GMP_SANITIZER" or "") == "" and 1000 or 200
local group = gmp.group()

local function start(fn, ...)
  return group[way](group, fn, ...)
end

local function check(name, behaviour)
  print(name)
  behaviour()
  group:wait()
end

--- On gmp.test's clock, where a sleep ends only once every goroutine has parked.
local function check_in_order(name, behaviour)
  check(name, function()
    gmp.test(function()
      behaviour()
      group:wait()
    end)
  end)
end

local function park(fn, ...)
  local task = start(fn, ...)
  gmp.sleep(1)
  return task
end

local function equal(expected, actual)
  if expected ~= actual then
    error(("expected %s, got %s"):format(expected, actual), 2)
  end
end

local function raises(message, fn, ...)
  local ok, err = pcall(fn, ...)
  assert(not ok and tostring(err):find(message, 1, true), err)
end

local function count_to(ch, last)
  for n = 1, last do
    ch:send(n)
  end
end

-- Channels

for _, capacity in ipairs { 0, 1, 7 } do
  check("a channel keeps order, at capacity " .. capacity, function()
    local ch = gmp.chan(capacity)
    start(count_to, ch, ROUNDS)
    for n = 1, ROUNDS do
      equal(n, ch:recv())
    end
  end)

  check_in_order("blocked senders and receivers are served in order", function()
    local ch, receivers = gmp.chan(capacity), {}
    for n = 1, capacity + 4 do
      park(ch.send, ch, n)
    end
    equal(capacity, #ch)
    equal(false, ch:trysend(0))
    for n = 1, capacity + 4 do
      equal(n, ch:recv(0))
    end
    for n = 1, 4 do
      receivers[n] = park(ch.recv, ch)
    end
    count_to(ch, 4)
    for n = 1, 4 do
      equal(n, receivers[n]:wait())
    end
  end)

  check_in_order("closing wakes receivers and selects, and makes senders raise", function()
    local empty, full = gmp.chan(capacity), gmp.chan(capacity)
    count_to(full, capacity)
    local receiver, selector = park(empty.recv, empty), park(gmp.select, { empty })
    park(raises, "send on closed channel", full.send, full, 0)
    park(raises, "send on closed channel", gmp.select, { gmp.chan(), { full, 0 } })
    empty:close()
    full:close()
    equal("closed", select(2, receiver:wait()))
    equal("closed", select(3, selector:wait()))
    for n = 1, capacity do
      equal(n, full:recv())
    end
    equal("closed", select(2, full:recv()))
    raises("close of closed channel", full.close, full)
  end)

  check("many producers and consumers pass each value once, in each producer's order", function()
    local ch, producers, consumers = gmp.chan(capacity), {}, {}
    for id = 1, 4 do
      producers[id] = start(function()
        for n = 1, ROUNDS do
          ch:send(4 * n + id - 1)
        end
      end)
      consumers[id] = start(function()
        local latest, sum = { 0, 0, 0, 0 }, 0
        for value in ch:iter() do
          assert(value > latest[value % 4 + 1])
          latest[value % 4 + 1], sum = value, sum + value
        end
        return sum
      end)
    end
    for _, producer in ipairs(producers) do
      producer:wait()
    end
    ch:close()
    local sum = 0
    for _, consumer in ipairs(consumers) do
      sum = sum + consumer:wait()
    end
    equal(8 * ROUNDS * (ROUNDS + 1) + 6 * ROUNDS, sum)
  end)

  check("a select never meets itself", function()
    local ch = gmp.chan(capacity)
    for id = 1, capacity == 0 and 2 or 1 do
      start(function()
        for _ = 1, ROUNDS do
          local index, value = gmp.select { { ch, id }, ch }
          assert(index == 1 or capacity > 0 or value ~= id)
        end
      end)
    end
  end)
end

check("a receive that cannot block sees a channel that was full and is then closed", function()
  local requests, replies = gmp.chan(), gmp.chan()
  start(function()
    for ch in requests:iter() do
      assert(select(2, ch:recv(0)) ~= "timeout")
      replies:send(true)
    end
  end)
  for _ = 1, ROUNDS do
    local ch = gmp.chan(1)
    ch:send(1)
    requests:send(ch)
    ch:close()
    ch:recv()
    replies:recv()
  end
  requests:close()
end)

for _, make_ready in ipairs { "send", "close" } do
  check(
    "a select never takes its default while some case is always ready: " .. make_ready,
    function()
      local requests, replies = gmp.chan(), gmp.chan()
      start(function()
        for pair in requests:iter() do
          replies:send(gmp.select { pair[1], pair[2], default = true } ~= nil)
        end
      end)
      for _ = 1, ROUNDS do
        local first, second = gmp.chan(1), gmp.chan(1)
        first:send(1)
        requests:send { first, second }
        second[make_ready](second, 1)
        first:recv(0)
        equal(true, replies:recv())
      end
      requests:close()
    end
  )
end

check("a select is fair among ready cases, beside idle and duplicate ones", function()
  local a, b, idle = gmp.chan(), gmp.chan(), gmp.chan()
  a:close()
  b:close()
  local counts = start(function()
    local seen, cases = { 0, 0, 0, 0, 0, 0 }, { idle, a, false, b, idle, a }
    for _ = 1, 3000 do
      local index = gmp.select(cases)
      seen[index] = seen[index] + 1
    end
    return seen
  end):wait()
  equal(3000, counts[2] + counts[4] + counts[6])
  for index = 2, 6, 2 do
    assert(math.abs(counts[index] - 1000) < 260) -- Ten standard deviations.
  end
end)

check("two send cases on one channel both get their turn", function()
  local ch, ones = gmp.chan(3000), 0
  start(function()
    for _ = 1, 3000 do
      gmp.select { { ch, 0 }, { ch, 1 } }
    end
  end)
  for _ = 1, 3000 do
    ones = ones + ch:recv()
  end
  assert(math.abs(ones - 1500) < 280)
end)

check_in_order("a select that lists a channel twice leaves its queue whole", function()
  local twice, other = gmp.chan(), gmp.chan()
  local selector = park(gmp.select, { twice, twice, other })
  local behind = park(twice.recv, twice)
  other:send(1)
  equal(3, selector:wait())
  twice:send(2)
  equal(2, behind:wait())
  equal(false, twice:trysend(3))
end)

check("selects and plain operations on the same channels complete one case each", function()
  local channels = { gmp.chan(), gmp.chan(), gmp.chan(2), gmp.chan(3) }
  for _, ch in ipairs(channels) do
    start(count_to, ch, ROUNDS)
    start(function()
      for _ = 1, ROUNDS do
        ch:recv()
      end
    end)
  end
  for _, sends in ipairs { true, false } do
    start(function(list)
      local cases, left = {}, {}
      for i, ch in ipairs(list) do
        cases[i], left[i] = sends and { ch, 0 } or ch, ROUNDS
      end
      for _ = 1, #list * ROUNDS do
        local index = gmp.select(cases)
        left[index] = left[index] - 1
        cases[index] = left[index] > 0 and cases[index]
      end
    end, channels)
  end
  group:wait()
  equal(nil, gmp.select { channels[1], channels[2], channels[3], channels[4], default = true })
end)

check("a value passes down a long chain of goroutines", function()
  local first = gmp.chan()
  local last = first
  for _ = 1, 100 do
    local from, to = last, gmp.chan()
    start(function()
      to:send(from:recv() + 1)
    end)
    last = to
  end
  first:send(0)
  equal(100, last:recv())
end)

-- The scheduler

check("a pair that wake each other starve no other pair", function()
  local stop = gmp.atomic()
  local function bounce(from, to)
    for n in from:iter() do
      if stop:load() == 1 then
        break
      end
      to:send(n)
    end
    to:close()
  end
  for _ = 1, gmp.config().procs do
    local ping, pong = gmp.chan(1), gmp.chan(1)
    ping:send(1)
    start(bounce, ping, pong)
    start(bounce, pong, ping)
  end
  local light = gmp.chan()
  start(count_to, light, 5)
  start(function()
    repeat
    until light:recv() == 5
    stop:store(1)
  end)
end)

for name, step in pairs { yields = gmp.yield, ["never blocks"] = gmp.id } do
  check("timers fire, and others run, beside a loop that " .. name, function()
    local stop = gmp.atomic()
    for _ = 1, gmp.config().procs do
      start(function()
        while stop:load() == 0 do
          step()
        end
      end)
    end
    start(function()
      gmp.sleep "1ms"
      gmp.after("1ms"):recv()
      stop:store(1)
    end)
  end)
end

check("a timer wins a select against a channel that is always ready", function()
  local ready = gmp.chan()
  ready:close()
  start(function()
    local cases = { ready, gmp.after "1ms" }
    repeat
    until gmp.select(cases) == 2
  end)
end)

-- Locks

check("a mutex and a semaphore bound their holders, and a writer is alone", function()
  local lock, permits = gmp.rwmutex(), gmp.semaphore(2)
  local inside, admitted = gmp.atomic(), gmp.atomic()
  for id = 1, 6 do
    start(function()
      local weight = id <= 2 and 100 or 1
      for _ = 1, ROUNDS // 10 do
        do
          local _ <close> = weight == 100 and lock:lock() or lock:rlock()
          local now = inside:add(weight)
          assert(now == 100 and weight == 100 or now <= 4)
          gmp.yield()
          inside:add(-weight)
        end
        local _ <close> = permits:acquire()
        assert(admitted:add(1) <= 2)
        gmp.yield()
        admitted:add(-1)
      end
    end)
  end
end)

check("one that keeps taking a mutex starves no other", function()
  local mutex, stop = gmp.mutex(), gmp.atomic()
  start(function()
    while stop:load() == 0 do
      local _ <close> = mutex:lock()
      gmp.sleep "100us"
    end
  end)
  start(function()
    for _ = 1, 10 do
      gmp.sleep "100us"
      mutex:lock():close()
    end
    stop:store(1)
  end)
end)

check("readers hold a lock together", function()
  local lock, arrived = gmp.rwmutex(), gmp.waitgroup()
  arrived:add(10)
  for _ = 1, 10 do
    start(function()
      local _ <close> = lock:rlock()
      arrived:done()
      arrived:wait()
    end)
  end
end)

check_in_order("a signal wakes the oldest waiter alone, and a broadcast the rest", function()
  local mutex, woken = gmp.mutex(), gmp.chan(4)
  local cond = gmp.cond(mutex)
  cond:signal()
  for n = 1, 4 do
    park(function()
      local _ <close> = mutex:lock()
      cond:wait()
      woken:send(n)
    end)
  end
  for n = 1, 2 do
    cond:signal()
    gmp.sleep(1)
    equal(1, #woken)
    equal(n, woken:recv())
  end
  cond:broadcast()
  equal(7, woken:recv() + woken:recv())
end)

check("a wait group releases nobody early, round after round", function()
  local wait_group, finished, rounds = gmp.waitgroup(), gmp.atomic(), gmp.chan()
  for _ = 1, 2 do
    start(function()
      for _ in rounds:iter() do
        finished:add(1)
        wait_group:done()
      end
    end)
  end
  for round = 1, ROUNDS do
    wait_group:add(2)
    count_to(rounds, 2)
    wait_group:wait()
    equal(2 * round, finished:load())
  end
  rounds:close()
  raises("negative", wait_group.done, wait_group)
end)

-- Timers

check_in_order("timers fire in the order of their deadlines", function()
  local fired = gmp.chan(9)
  for _, delay in ipairs { 5, 3, 6, 8, 1, 2, 7, 9, 4 } do
    start(function()
      gmp.after(delay):recv()
      fired:send(delay)
    end)
  end
  for delay = 1, 9 do
    equal(delay, fired:recv())
    equal(delay, gmp.now())
  end
end)

check_in_order("a timer that is moved or stopped under its receivers obeys", function()
  local timer = gmp.after "1h"
  local first, second = park(timer.recv, timer, 100), park(timer.recv, timer, 100)
  equal(true, timer:reset(3))
  equal(5, (first:wait() or 0) + (second:wait() or 0))
  equal(false, timer:stop())
end)

check_in_order("each tick goes to one of a ticker's receivers", function()
  local ticker <close> = gmp.ticker(10)
  local receivers, sum = {}, 0
  for n = 1, 4 do
    receivers[n] = start(ticker.recv, ticker)
  end
  for _, receiver in ipairs(receivers) do
    sum = sum + receiver:wait()
  end
  equal(10 + 20 + 30 + 40, sum)
end)

check("a timer that races its own stop fires once or not at all", function()
  local timers, verdicts = gmp.chan(), gmp.chan()
  start(function()
    for timer in timers:iter() do
      verdicts:send(timer:stop())
    end
  end)
  for _ = 1, ROUNDS do
    local timer = gmp.after(0)
    timers:send(timer)
    local fired = timer:recv(0) ~= nil
    equal(not fired, verdicts:recv())
    equal(nil, timer:recv(0))
  end
  timers:close()
end)

print "all hold"
