-- replays.lua SEED COUNT quiet|noisy: runs COUNT random programs, each in a seeded world, and
-- prints a digest of each one's history. A noisy run must print the same. It has short slices,
-- another mode of the collector, other goroutines and worlds, and steps half the programs in
-- another heap.
local gmp = require "gmp"

local first, count, noisy = math.tointeger(arg[1]), math.tointeger(arg[2]), arg[3] == "noisy"

local SIMPLE_ACTIONS = 15 -- The first so many start nothing.

local function play(seed, between_steps)
  local digest = 0
  local function note(...)
    for _, value in ipairs { gmp.now(), ... } do
      for _, byte in ipairs { tostring(value):byte(1, -1) } do
        digest = (digest ~ byte) * 0x100000001b3
      end
    end
  end
  local function note_error(err) -- Programs raise only numbers, so any other is a fault.
    if not (math.type(err) or gmp.canceled(err)) then
      io.stderr:write(tostring(err), "\n")
    end
    note(gmp.canceled(err) or err)
  end
  local w = gmp.world { seed = seed, on_error = note_error }
  local channels = { gmp.chan(), gmp.chan(), gmp.chan(1), gmp.chan(3) }
  local mutex, rwmutex, semaphore, rate = gmp.mutex(), gmp.rwmutex(), gmp.semaphore(2), gmp.rate(40)
  local cond, tasks, actors = gmp.cond(mutex), {}, 0
  local store, topic, once = gmp.store(), gmp.topic(), gmp.once()
  local resources = gmp.resources { open = gmp.chan, size = 2 }

  local function pick(list)
    return list[w:random(#list)]
  end
  local function moment()
    return w:random(0, 6) / 60
  end
  local actions
  local function act(depth)
    actors = actors + 1
    local name = actors
    local _ <close> = gmp.defer(note, name, "ends")
    for _ = 1, w:random(6 - depth) do
      local kind = w:random(depth < 3 and #actions or SIMPLE_ACTIONS)
      note(name, kind, actions[kind](depth + 1, name))
    end
  end
  local function holding(lock, method)
    return function(depth)
      local _ <close> = lock[method](lock)
      act(depth)
    end
  end
  actions = {
    function()
      gmp.sleep(moment())
    end,
    gmp.frame,
    gmp.yield,
    function()
      gmp.sleep_until(w:random(20) / 60)
    end,
    function()
      local ticker <close> = gmp.ticker(moment() + 0.01)
      return ticker:recv() + ticker:recv()
    end,
    function(_, name)
      local subscription <close> = topic:subscribe { capacity = 1, on_full = "drop" }
      topic:publish(name)
      return subscription:recv() .. ":" .. tostring(subscription:recv(moment()))
    end,
    function(_, name)
      return store:update(w:random(2), function(sum)
        gmp.sleep(moment())
        return (sum or 0) + name
      end)
    end,
    function()
      for _ = 1, 20000 do -- Slices end here.
      end
    end,
    function()
      return pick(channels):recv(moment())
    end,
    function(_, name)
      return pick(channels):trysend(name, moment())
    end,
    function(_, name)
      return gmp.select {
        pick(channels),
        { pick(channels), name },
        pick(channels),
        gmp.after(moment()),
      }
    end,
    function()
      return #tasks > 0 and pick(tasks):cancel()
    end,
    function()
      return #tasks > 0 and gmp.select { pick(tasks):done(), pick(channels), timeout = moment() }
    end,
    function()
      cond:signal()
      rate:wait()
    end,
    function(_, name)
      return w:random(8) == 1 and error(name)
    end,
    function(depth)
      gmp.go(act, depth)
      gmp.go(act, depth)
    end,
    function(depth)
      tasks[#tasks + 1] = gmp.task(function()
        xpcall(act, note_error, depth)
      end)
    end,
    function(depth)
      return gmp.timeout(moment(), act, depth)
    end,
    function(depth)
      local group <close> = gmp.group { limit = w:random(3), on_error = note_error }
      for _ = 1, 3 do
        group:go(act, depth)
      end
    end,
    function()
      local _ <close> = mutex:lock()
      return gmp.timeout(moment(), cond.wait, cond)
    end,
    function(depth)
      local waiting = gmp.waitgroup()
      waiting:add()
      gmp.go(function()
        local _ <close> = gmp.defer(waiting.done, waiting)
        gmp.sleep(moment())
      end)
      once:call(gmp.frame)
      resources:use(function()
        gmp.run(act, depth)
      end)
      waiting:wait()
    end,
    function()
      local inner <close> = gmp.world { seed = w:random(100) }
      for name = 1, 3 do
        inner:go(function()
          note("inner", name, gmp.select { pick(channels), pick(channels), gmp.after(moment()) })
        end)
      end
      for _ = 1, 3 do
        inner:step(math.huge)
        inner:advance(gmp.frame())
      end
    end,
    holding(rwmutex, "lock"),
    holding(rwmutex, "rlock"),
    holding(semaphore, "acquire"),
  }

  for _ = 1, 5 do
    w:go(act, 0)
  end
  for frame = 1, 20 do
    channels[4]:trysend(-frame)
    w:advance(1 / 60)
    between_steps()
    w:step(math.huge)
  end
  w:close()
  return digest
end

local function play_noisily(seed)
  local other <close> = gmp.world()
  return play(seed, function()
    for _ = 1, math.random(0, 2) do
      gmp.go(gmp.select, { gmp.after(1e-6), gmp.after(1e-6) })
      other:go(gmp.frame)
      other:step()
    end
    return math.random(3) == 1 and gmp.yield()
  end)
end

if noisy then
  gmp.config { slice = 0.0001, preempt = "all" }
  collectgarbage "incremental"
end
local pool <close> = gmp.pool { size = 1 }
for seed = first, first + count - 1 do
  local digest
  if not noisy then
    digest = play(seed, os.clock)
  elseif seed % 2 == 0 then
    digest = play_noisily(seed)
  else
    digest = pool:run(play_noisily, seed)
  end
  print(("%x"):format(digest))
end
