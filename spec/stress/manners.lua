-- The ways in which a generated program starts a goroutine, wastes time and makes a blocking call.
local gmp = require "gmp"
local probe = require "probe"

local manners = {}

local pauses = {
  gmp.yield,
  function(dice)
    gmp.sleep(dice:moment())
  end,
  function(dice)
    probe.block(dice:moment())
  end,
  function(dice)
    for _ = 1, dice:roll(20000) do
    end
  end,
  function()
    collectgarbage "step"
  end,
}

function manners.pause(dice)
  if dice:roll(3) == 1 then
    dice:pick(pauses)(dice)
  end
end

local function cancel_soon(dice, task)
  manners.pause(dice)
  task:cancel()
  local results = table.pack(pcall(task.wait, task))
  assert(results[1] or gmp.canceled(results[2]), results[2])
  return table.unpack(results, 1, results.n)
end

-- Each returns true and the call's results, or false if the call did not happen.
local attempts = {
  function(_, call, ...)
    return true, call(...)
  end,
  function(_, ...)
    return true, probe.call(...)
  end,
  function(_, call, ...)
    return true, coroutine.wrap(call)(...)
  end,
  function(_, ...)
    return true, gmp.preemptible(...)
  end,
  function(dice, ...)
    return gmp.timeout(dice:moment(), ...)
  end,
  function(dice, ...)
    return gmp.timeout(dice:moment(), gmp.run, ...)
  end,
  function(dice, ...)
    return gmp.timeout(dice:moment(), probe.call, ...)
  end,
  function(dice, ...)
    return cancel_soon(dice, gmp.task(...))
  end,
  function(dice, ...)
    local group = gmp.group()
    return cancel_soon(dice, (dice:roll(8) == 1 and group.spawn or group.go)(group, ...))
  end,
}

-- Makes the call happen exactly once, however often it is interrupted, and returns its results.
function manners.persist(dice, call, ...)
  while true do
    local results = table.pack(dice:pick(attempts)(dice, call, ...))
    if results[1] then
      return table.unpack(results, 2, results.n)
    end
  end
end

function manners.perform(finished, actor, ...)
  actor(...)
  finished:done()
end

function manners.perform_on_one_thread(...)
  pcall(gmp.lock_thread) -- It refuses when max_threads is small.
  manners.perform(...)
end

local places = {
  function(_, ...)
    gmp.go(manners.perform, ...)
  end,
  function(_, ...)
    gmp.spawn(manners.perform, ...)
  end,
  function(_, ...)
    gmp.spawn(manners.perform_on_one_thread, ...)
  end,
  function(pool, ...)
    pool:go(manners.perform, ...)
  end,
}

-- Returns a function that starts actor(dice, ...), and one that waits for all that it has started.
-- Objects stay local until an actor takes them to another heap, perhaps while others wait on them.
function manners.cast(dice, pool)
  local finished = gmp.waitgroup()
  local choices = { places[1], dice:pick(places), dice:pick(places) }
  local function start(actor, ...)
    finished:add()
    dice:pick(choices)(pool, finished, actor, dice:fork(), ...)
    manners.pause(dice)
  end
  return start, function()
    manners.persist(dice, manners.wait, finished)
  end
end

function manners.wait(object)
  return object:wait()
end

return manners
