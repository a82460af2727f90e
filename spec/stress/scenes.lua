-- The scenes of a generated program. Each is scene(dice, pool), and raises if a promise is broken.
local gmp = require "gmp"
local manners = require "spec.stress.manners"

local scenes = {}

-- Locks and semaphores admit no more than they should, and no interruption loses a hold.

-- Each way in has a weight, and those inside may weigh `room` in all.
local GATES = {
  { make = "mutex", try = "trylock", ways = { lock = 1 }, room = 1 },
  { make = "rwmutex", try = "trylock", ways = { lock = 1000, rlock = 1 }, room = 1000 },
  { make = "semaphore", try = "tryacquire", ways = { acquire = 1 }, room = 3, permits = 3 },
}

function scenes.visit(dice, gate, way, weight, inside, room)
  local _ <close> = gate[way](gate)
  local count = inside:add(weight)
  local _ <close> = gmp.defer(inside.add, inside, -weight)
  assert(count <= room, "too many inside")
  manners.pause(dice)
end

function scenes.visitor(dice, ...)
  for _ = 1, dice:roll(15) do
    manners.persist(dice, scenes.visit, dice:fork(), ...)
  end
end

function scenes.gate(dice, pool)
  local start, wait = manners.cast(dice, pool)
  local kind = dice:pick(GATES)
  local gate, inside = gmp[kind.make](kind.permits), gmp.atomic()
  for _ = 1, dice:roll(4) do
    for _, way in ipairs { "lock", "rlock", "acquire" } do
      if kind.ways[way] then
        start(scenes.visitor, gate, way, kind.ways[way], inside, kind.room)
      end
    end
  end
  wait()
  for _ = 1, kind.permits or 1 do
    assert(gate[kind.try](gate), "a hold was lost")
  end
  assert(not gate[kind.try](gate), "a hold was released twice")
end

-- Goroutines take turns under a condition variable, so one lost wake-up stops them all.

function scenes.take_turn(mutex, cond, turn, mine)
  local _ <close> = mutex:lock()
  while turn:load() ~= mine do
    cond:wait()
  end
  turn:add()
  cond:broadcast()
end

function scenes.player(dice, mutex, cond, turn, first, last, step)
  for mine = first, last, step do
    manners.persist(dice, scenes.take_turn, mutex, cond, turn, mine)
  end
end

function scenes.turns(dice, pool)
  local start, wait = manners.cast(dice, pool)
  local mutex, turn, players, turns = gmp.mutex(), gmp.atomic(1), dice:roll(4), dice:roll(30)
  local cond = gmp.cond(mutex)
  for first = 1, players do
    start(scenes.player, mutex, cond, turn, first, turns, players)
  end
  wait()
  assert(turn:load() == turns + 1 and mutex:trylock())
end

-- A tree of work that would never end is canceled at its root, and all of it cleans up.

local endings = {
  function()
    gmp.chan():recv()
  end,
  function()
    gmp.select { gmp.chan(), { gmp.chan(), {} }, gmp.after "1h" }
  end,
  function()
    gmp.sleep(3600)
  end,
  function()
    while true do
      gmp.yield()
    end
  end,
  function()
    gmp.preemptible(function()
      local channel = gmp.chan()
      while #channel == 0 do
      end
    end)
  end,
}

function scenes.branch(dice, pool, alive, depth)
  alive:add()
  local _ <close> = gmp.defer(alive.add, alive, -1)
  local kind = depth > 0 and dice:roll(5)
  if kind == 1 then
    pool:run(scenes.branch, dice:fork(), pool, alive, depth - 1)
  elseif kind == 2 then
    dice:pick { gmp.run, gmp.offload }(scenes.branch, dice:fork(), pool, alive, depth - 1)
  elseif kind then
    local group <close> = gmp.group { limit = dice:roll(4) }
    for _ = 1, dice:roll(4) do
      local start = dice:pick { group.go, group.go, group.spawn }
      start(group, scenes.branch, dice:fork(), pool, alive, depth - 1)
    end
  else
    dice:pick(endings)()
  end
  error "a branch ended without being canceled"
end

function scenes.tree(dice, pool)
  for _ = 1, dice:roll(4) do
    local alive = gmp.atomic()
    local root =
      gmp.task(gmp.timeout, 5 * dice:moment(), scenes.branch, dice:fork(), pool, alive, 3)
    if dice:roll(2) == 1 then
      gmp.sleep(dice:moment())
      root:close()
    else
      assert(root:wait() == false)
    end
    while alive:load() > 0 do
      gmp.sleep(0.001)
    end
  end
end

-- A burst of tasks overflows the run queues, and each runs exactly once.

function scenes.count(counter, number)
  counter:add(number)
  return number
end

function scenes.burst(dice, pool)
  local counter, group, tasks = gmp.atomic(), gmp.group { limit = dice:roll(20) }, {}
  for number = 1, dice:roll(30) do
    local owner = dice:pick { pool, group }
    local start = owner == pool and pool.go or dice:pick { group.go, group.spawn }
    tasks[number] = start(owner, scenes.count, counter, number)
  end
  for number, task in ipairs(tasks) do
    assert(task:wait() == number)
  end
  assert(counter:load() == #tasks * (#tasks + 1) // 2)
end

-- Lines cross a loopback connection, and an interrupted read loses no byte.

function scenes.read_line(conn)
  return conn:read "l"
end

function scenes.reader(dice, listener, count)
  local conn <close> = assert(listener:accept())
  for number = 1, count do
    assert(manners.persist(dice, scenes.read_line, conn) == "line " .. number)
  end
  assert(select(2, conn:read "l") == "eof")
end

function scenes.writer(dice, address, count)
  local conn <close> = assert(gmp.net.dial("tcp", address))
  for number = 1, count do
    assert(conn:write "line ")
    manners.pause(dice)
    assert(conn:write(number .. "\n"))
  end
end

function scenes.stream(dice, pool)
  local start, wait = manners.cast(dice, pool)
  local listener <close> = assert(gmp.net.listen("tcp", "127.0.0.1:0"))
  local count = dice:roll(20)
  start(scenes.reader, listener, count)
  start(scenes.writer, listener:addr(), count)
  wait()
end

-- The host looks at the runtime, and changes its settings, while the other scenes run.

function scenes.meddle(dice)
  for _ = 1, dice:roll(8) do
    gmp.sleep(dice:moment())
    if dice:roll(3) == 1 then
      assert(gmp.stats().goroutines > 0 and gmp.dump():find "goroutine")
    else
      gmp.config { procs = dice:roll(8), slice = dice:pick { 0.0001, 0.001 } }
    end
  end
end

return scenes
