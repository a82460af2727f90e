-- replays.lua SEED COUNT quiet|noisy: runs COUNT random programs, each in a seeded world, and prints
-- a digest of each one's history. A noisy run must print the same. It has short slices, another
-- mode of the collector, other goroutines and worlds, and steps half the programs in another heap.
local gmp = require "gmp"

local first, count, noisy = math.tointeger(arg[1]), math.tointeger(arg[2]), arg[3] == "noisy"

local function play(seed, between_steps)
  local digest = 0
  local function note(...)
    for _, value in ipairs { gmp.now(), ... } do
      for _, byte in ipairs { tostring(value):byte(1, -1) } do
        digest = (digest ~ byte) * 0x100000001b3
      end
    end
  end
  local w = gmp.world {
    seed = seed,
    on_error = function(err)
      note(err)
    end,
  }
  local channels = { gmp.chan(), gmp.chan(), gmp.chan(1), gmp.chan(3) }
  local mutex, rwmutex, semaphore, rate = gmp.mutex(), gmp.rwmutex(), gmp.semaphore(2), gmp.rate(40)
  local cond, tasks, actors = gmp.cond(mutex), {}, 0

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
      local kind = w:random(depth < 3 and #actions or 9)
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
        note(pcall(act, depth) or "stopped")
      end)
    end,
    function(depth)
      return gmp.timeout(moment(), act, depth)
    end,
    function(depth)
      local group <close> = gmp.group {
        limit = w:random(3),
        on_error = function(err)
          note(err)
        end,
      }
      for _ = 1, 3 do
        group:go(act, depth)
      end
    end,
    function()
      local _ <close> = mutex:lock()
      return gmp.timeout(moment(), cond.wait, cond)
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
