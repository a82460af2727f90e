-- The operations that bench/sharing/run counts.
--
-- `prepare(procs, count)` sets one up, and returns a function to do it `count` times for each P.
local gmp = require "gmp"

--- Runs `prepare(index, link)` in `count` new heaps. Each pair of heaps has one `link`, if
--- `make_link` is given. Returns a function that has each call its result `times` times.
local function in_heaps(count, times, prepare, make_link)
  local ready, go, done = gmp.chan(count), gmp.chan(), gmp.chan(count)
  local link
  for index = 1, count do
    link = make_link and index % 2 == 1 and make_link() or link
    gmp.spawn(function(own_link)
      local operate = prepare(index, own_link)
      ready:send(true)
      go:recv()
      for _ = 1, times do
        operate()
      end
      done:send(true)
    end, link)
  end
  for _ = 1, count do
    ready:recv()
  end
  return function()
    go:close()
    for _ = 1, count do
      done:recv()
    end
  end
end

--- An operation that one heap for each P does by itself.
local function in_each_heap(prepare)
  return function(procs, count)
    return in_heaps(procs, count, prepare)
  end
end

--- Two heaps for each P take turns. An operation is one message, which wakes an idle heap.
local function between_heaps(timeout)
  return function(procs, count)
    return in_heaps(2 * procs, count // 2, function(index, link)
      local there, back = link[1], link[2]
      if index % 2 == 1 then
        return function()
          there:send(1)
          assert(back:recv(timeout))
        end
      end
      return function()
        assert(there:recv(timeout))
        back:send(1)
      end
    end, function()
      return { gmp.chan(1), gmp.chan(1) }
    end)
  end
end

local function nothing() end

local BATCH <const> = 100

local function run_batch(pool)
  local tasks = {}
  for n = 1, BATCH do
    tasks[n] = pool:go(nothing)
  end
  for n = 1, BATCH do
    tasks[n]:wait()
  end
end

--- A handle that passes through `through` has crossed, so its object is shared from then on.
local function share(through, handle)
  through:send(handle)
  return through:recv()
end

local function connect()
  local listener <close> = assert(gmp.net.listen("tcp", "127.0.0.1:0"))
  return { assert(gmp.net.dial("tcp", listener:addr())), assert(listener:accept()) }
end

--- A channel that the caller has to itself, but that is shared.
local function new_shared_channel()
  return gmp.offload(gmp.chan, 1)
end

return {
  {
    name = "within-heap",
    title = "`go` and a message, within a heap",
    prepare = in_each_heap(function()
      local ch = gmp.chan()
      return function()
        gmp.go(ch.send, ch, 1)
        assert(ch:recv())
      end
    end),
  },
  {
    name = "own-lock",
    title = "Locking and unlocking a shared mutex that one heap uses",
    prepare = in_each_heap(function()
      local mutex = share(new_shared_channel(), gmp.mutex())
      return function()
        mutex:lock()
        mutex:unlock()
      end
    end),
  },
  { name = "wake", title = "A message that wakes another heap", prepare = between_heaps() },
  { name = "wake-timer", title = "The same with a timeout", prepare = between_heaps(3600) },
  {
    name = "wake-from-main",
    title = "A message from the main heap that wakes another",
    prepare = function(procs, count)
      local channels = {}
      for index = 1, procs do
        local ch = gmp.chan()
        channels[index] = ch
        gmp.spawn(function()
          for _ in ch:iter() do
          end
        end)
        ch:send(0)
      end
      return function()
        for n = 1, procs * count do
          channels[n % procs + 1]:send(n)
        end
      end
    end,
  },
  {
    name = "sleep",
    title = "A heap's sleep of 1 ms, in which its M sleeps too",
    fraction = 1 / 20,
    prepare = in_each_heap(function()
      return function()
        gmp.sleep(0.001)
      end
    end),
  },
  {
    name = "c-deadline",
    title = "A message between C goroutines, with a deadline",
    prepare = function(procs, count)
      return function()
        require("counter.operations").exchange(2 * procs, count)
      end
    end,
  },
  {
    name = "c-start",
    title = "Starting and finishing a C goroutine",
    prepare = function(procs, count)
      local function start()
        require("counter.operations").start(procs, count)
      end
      start() -- So that the stacks exist.
      return start
    end,
  },
  {
    name = "spawn",
    title = "`spawn` and finish",
    fraction = 1 / 50,
    prepare = in_each_heap(function()
      return function()
        gmp.offload(nothing)
      end
    end),
  },
  {
    name = "object",
    title = "Making, sharing and freeing a channel",
    prepare = in_each_heap(function()
      local through = new_shared_channel()
      return function()
        share(through, gmp.chan())
      end
    end),
  },
  {
    name = "task",
    title = "A pool's task, from the main heap in batches of 100",
    prepare = function(procs, count)
      local pool = gmp.pool()
      pool:each(nothing)
      return function()
        for _ = 1, procs * count // BATCH do
          run_batch(pool)
        end
      end
    end,
  },
  {
    name = "task-from-heaps",
    title = "The same from a heap for each P",
    prepare = function(procs, count)
      local pool = gmp.pool()
      pool:each(nothing)
      return in_heaps(procs, count // BATCH, function()
        return function()
          run_batch(pool)
        end
      end)
    end,
  },
  {
    name = "socket",
    title = "A line over TCP between two heaps",
    fraction = 1 / 2,
    prepare = function(procs, count)
      return in_heaps(procs, count, function(index, link)
        local conn = link[index % 2 + 1]
        if index % 2 == 1 then
          return function()
            assert(conn:write "ping\n" and conn:read "l")
          end
        end
        return function()
          assert(conn:read "l" and conn:write "pong\n")
        end
      end, connect)
    end,
  },
}
