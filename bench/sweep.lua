-- Times gmp's calls in shapes and sizes that the workloads do not have, to find what scales badly.
-- Usage: build-bench/lua bench/sweep.lua [PATTERN]. Each figure is the median of three, in ns.
local gmp = require "gmp"
local hrtime = require("luv").hrtime

local RUN_TIME = 5e7

--- A shape prepares for one size, and returns a function that does at least `count` operations and
--- says how many it did.
local shapes = {}
local function shape(name, sizes, prepare)
  shapes[#shapes + 1] = { name = name, sizes = sizes, prepare = prepare }
end

local function repeatedly(operation)
  return function(count)
    for _ = 1, count do
      operation()
    end
    return count
  end
end

local function drain(ch, count)
  for _ = 1, count do
    ch:recv()
  end
end

-- Messages

local messages = {
  ["string of N bytes"] = {
    { 1, 100, 10000, 1 << 20, 64 << 20 },
    function(size)
      return ("x"):rep(size)
    end,
  },
  ["list of N records"] = {
    { 1, 100, 10000, 100000 },
    function(size)
      local list = {}
      for i = 1, size do
        list[i] = { id = i, name = "item" .. i }
      end
      return list
    end,
  },
  ["closure over N bytes"] = {
    { 1, 10000 },
    function(size)
      local text = ("x"):rep(size)
      return function()
        return text
      end
    end,
  },
  ["channel of capacity N"] = { { 0 }, gmp.chan },
}
for name, message in pairs(messages) do
  for where, start in pairs { ["one heap"] = "go", ["two heaps"] = "spawn" } do
    shape(("send, %s: %s"):format(where, name), message[1], function(size)
      local value = message[2](size)
      return function(count)
        local ch, group = gmp.chan(size > 10000 and 1 or 64), gmp.group()
        group[start](group, drain, ch, count)
        for _ = 1, count do
          ch:send(value)
        end
        group:wait()
        return count
      end
    end)
  end
end

-- Channels and select

local function produce(ch, count)
  for i = 1, count do
    ch:send(i)
  end
end

for where, start in pairs { ["one heap"] = "go", ["across heaps"] = "spawn" } do
  shape("select over N cases with one producer, " .. where, { 2, 64, 1024 }, function(size)
    return function(count)
      local cases = {}
      for i = 1, size do
        cases[i] = gmp.chan()
      end
      gmp[start](produce, cases[size], count)
      for _ = 1, count do
        gmp.select(cases)
      end
      return count
    end
  end)

  shape("N producers on one channel, " .. where, { 1, 10, 1000 }, function(size)
    return function(count)
      local ch, each = gmp.chan(128), math.max(count // size, 200)
      for _ = 1, size do
        gmp[start](produce, ch, each)
      end
      drain(ch, each * size)
      return each * size
    end
  end)
end

shape("hop in a ring of N busy goroutines", { 2, 1000, 100000 }, function(size)
  return function(count)
    local links, group, laps = {}, gmp.waitgroup(), math.max(count // size, 10)
    for i = 1, size do
      links[i] = gmp.chan(1)
    end
    group:add(size)
    for i = 1, size do
      gmp.go(function(from, to)
        for lap = 1, laps do
          to:send(lap)
          from:recv()
        end
        group:done()
      end, links[i], links[i % size + 1])
    end
    group:wait()
    return laps * size
  end
end)

local function ask(ping, pong, count, timeout)
  for i = 1, count do
    ping:trysend(i, timeout)
    pong:recv(timeout)
  end
end

local callers = {
  ["in the main goroutine"] = ask,
  ["with a timeout on every call"] = function(ping, pong, count)
    gmp.run(ask, ping, pong, count, 60)
  end,
  ["under pcall"] = function(...)
    assert(gmp.run(pcall, ask, ...))
  end,
  ["under gmp.timeout"] = function(...)
    assert(gmp.run(gmp.timeout, 60, ask, ...))
  end,
  ["inside a coroutine"] = function(...)
    gmp.run(coroutine.wrap(ask), ...)
  end,
}
for name, call in pairs(callers) do
  shape("round trip " .. name, { 1 }, function()
    return function(count)
      local ping <close>, pong = gmp.chan(), gmp.chan()
      gmp.go(function()
        for value in ping:iter() do
          pong:send(value)
        end
      end)
      call(ping, pong, count, math.huge)
      return count
    end
  end)
end

-- The rest of the calls

local function nothing() end

local mutex, semaphore, atomic, rate = gmp.mutex(), gmp.semaphore(2), gmp.atomic(), gmp.rate(1e9)
local generator = coroutine.wrap(function()
  while true do
    coroutine.yield()
  end
end)
-- stylua: ignore
for name, operation in pairs {
  ["chan"] = gmp.chan,
  ["now"] = gmp.now,
  ["yield"] = gmp.yield,
  ["stats"] = gmp.stats,
  ["coroutine.wrap's function"] = generator,
  ["after"] = function() gmp.after(1) end,
  ["after, with a string"] = function() gmp.after "1s" end,
  ["run"] = function() gmp.run(nothing) end,
  ["offload"] = function() gmp.offload(nothing) end,
  ["task and wait"] = function() gmp.task(nothing):wait() end,
  ["timeout"] = function() gmp.timeout(1, nothing) end,
  ["timeout that expires"] = function() gmp.timeout(0, gmp.yield) end,
  ["shield"] = function() gmp.shield(nothing) end,
  ["preemptible"] = function() gmp.preemptible(nothing) end,
  ["defer"] = function() local _ <close> = gmp.defer(nothing) end,
  ["mutex guard"] = function() local _ <close> = mutex:lock() end,
  ["semaphore guard"] = function() local _ <close> = semaphore:acquire() end,
  ["atomic add"] = function() atomic:add(1) end,
  ["rate allow"] = function() rate:allow() end,
} do
  shape("call: " .. name, { 1 }, function()
    return repeatedly(operation)
  end)
end

shape("group task, at a limit of N", { 1, 100, 10000 }, function(size)
  return function(count)
    local group = gmp.group { limit = size }
    for _ = 1, count do
      group:go(nothing)
    end
    group:wait()
    return count
  end
end)

shape("pool task, with procs = N", { 1, 2, 8, 64 }, function(size)
  gmp.config { procs = size }
  local pool = gmp.pool()
  return function(count)
    for _ = 1, count do
      pool:go(nothing)
    end
    pool:wait()
    return count
  end
end)

shape("full collection, for each of N parked", { 10000, 100000, 1000000 }, function(size)
  local gate = gmp.chan()
  for _ = 1, size do
    gmp.go(gate.recv, gate)
  end
  gmp.yield()
  return function()
    collectgarbage()
    return size
  end, gate
end)

-- Measuring

local function cost(run, count)
  local start = hrtime()
  local done = run(count)
  return (hrtime() - start) / done
end

local function measure(prepare, size)
  local procs = gmp.config().procs
  local run, resource = prepare(size)
  local _ <close> = resource
  local count = 1
  while count < 1e7 and cost(run, count) * count < RUN_TIME / 10 do
    count = count * 10
  end
  local costs = { cost(run, count), cost(run, count), cost(run, count) }
  table.sort(costs)
  gmp.config { procs = procs }
  return costs[2]
end

table.sort(shapes, function(a, b)
  return a.name < b.name
end)
for _, each in ipairs(shapes) do
  if each.name:find(arg[1] or "") then
    io.write(("%-56s"):format(each.name))
    for _, size in ipairs(each.sizes) do
      local label = #each.sizes > 1 and ("N=%d: "):format(size) or ""
      io.write((" %s%.0f "):format(label, measure(each.prepare, size))):flush()
      gmp.yield()
      collectgarbage()
    end
    print()
  end
end
