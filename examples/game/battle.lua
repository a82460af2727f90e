-- The rules. Every creep, tower and spark is a goroutine of one world, written as a plain loop.
--
-- The same seed and the same inputs at the same ticks give the same battle. For that, nothing here
-- waits for anything outside the world, uses math.random, or depends on the order of `pairs`.
local gmp = require "gmp"
local map = require "map"

local RANGE = 4
local SEARCH_TICKS = 4 -- A path arrives this long after it is asked for, however quick the search.

local battle = {
  TICK = 1 / 60,
  ticks = 0,
  score = 0,
  kills = 0,
  leaks = 0,
  walls = map.new(),
  creeps = {}, -- Oldest first.
  beams = {}, -- These two are sets, and only for drawing.
  sparks = {},
  wave_requests = gmp.chan(1), -- Each is to be answered with the input "wave".
}
local creeps, waves, world = battle.creeps, gmp.chan(1), nil

-- Paths are found in other heaps, which take as long as they take. So the world never waits for
-- one. Each is handed in at a fixed tick, and that tick is put off until the path is there.

local pool = gmp.pool()
local searches = {} -- Oldest first.

local function find_path(walls, start)
  local task = pool:go(map.find_path, walls, start)
  local search = { task = task, due = battle.ticks + SEARCH_TICKS, reply = gmp.chan(1) }
  searches[#searches + 1] = search
  return search.reply:recv()
end

---Whether the paths that the next tick needs have been found.
function battle.can_tick()
  for _, search in ipairs(searches) do
    local is_needed = search.due <= battle.ticks + 1
    if is_needed and not gmp.select { search.task:done(), default = true } then
      return false
    end
  end
  return true
end

local function deliver_paths()
  while searches[1] and searches[1].due <= battle.ticks do
    local search = table.remove(searches, 1)
    search.reply:send(search.task:wait() or false)
  end
end

-- Entities

---Where a creep is now, in cells: part of the way through its present stride.
function battle.position(creep)
  local done = math.min(1, (world:now() - creep.since) / creep.stride)
  local x, y = creep.from % map.COLUMNS, creep.from // map.COLUMNS
  return x + (creep.to % map.COLUMNS - x) * done, y + (creep.to // map.COLUMNS - y) * done
end

---Keeps `thing` in `set` for a while.
local function show(set, thing, duration)
  set[thing] = gmp.now()
  gmp.sleep(duration)
  set[thing] = nil
end

local function remove(creep)
  for i, other in ipairs(creeps) do
    if other == creep then
      table.remove(creeps, i)
    end
  end
  gmp.go(show, battle.sparks, { battle.position(creep) }, 0.6)
end

---A creep's whole life. It ends at the base, or wherever it is when its task is canceled.
local function walk(creep)
  creeps[#creeps + 1] = creep
  local _ <close> = gmp.defer(remove, creep)
  while creep.to ~= map.BASE do
    local searched = battle.walls
    creep.path, creep.step = find_path(searched, creep.to), 0
    if not creep.path then
      gmp.sleep(0.5)
    end
    for step, cell in ipairs(creep.path or {}) do
      if searched ~= battle.walls then
        break
      end
      creep.from, creep.to, creep.since, creep.step = creep.to, cell, gmp.now(), step
      gmp.sleep(creep.stride)
    end
  end
  battle.leaks = battle.leaks + 1
end

---A quick kill scores more.
local function hit(creep)
  creep.health = creep.health - 1
  if creep.health == 0 then
    battle.kills = battle.kills + 1
    battle.score = battle.score + math.max(10, 1000 - (battle.ticks - creep.born))
    creep.task:cancel()
  end
end

local function find_target(x, y)
  for _, creep in ipairs(creeps) do
    local creep_x, creep_y = battle.position(creep)
    if creep.health > 0 and (creep_x - x) ^ 2 + (creep_y - y) ^ 2 <= RANGE ^ 2 then
      return creep
    end
  end
end

local function guard(x, y)
  while true do
    local target = find_target(x, y)
    if target then
      hit(target)
      show(battle.beams, { x, y, battle.position(target) }, 0.15)
    end
    gmp.sleep(0.1)
  end
end

local function send_waves()
  for number = 1, math.maxinteger do
    battle.wave_requests:trysend(number) -- In a replay nobody listens.
    local wave = waves:recv()
    for _ = 1, wave.count do
      local gate = map.GATES[world:random(#map.GATES)]
      local creep = { from = gate, to = gate, since = gmp.now(), born = battle.ticks }
      creep.health, creep.full_health = wave.health, wave.health
      creep.stride = 0.12 + world:random() * 0.15
      creep.task = gmp.task(walk, creep)
      gmp.sleep(0.3)
    end
  end
end

-- The outside

---@param seed integer
function battle.start(seed)
  world = gmp.world { seed = seed }
  for _, tower in ipairs(map.TOWERS) do
    world:go(guard, table.unpack(tower))
  end
  world:go(send_waves)
end

function battle.now()
  return world:now()
end

local actions = {}

function actions.wall(cell)
  battle.walls = map.toggled(battle.walls, cell)
end

function actions.wave(count, health)
  waves:trysend { count = count, health = health }
end

---Moves the battle on by one tick. Blocks unless `battle.can_tick()`.
---
---A budget would run out at another place each time, so the step has none. Nor may this be called
---inside `gmp.step`, whose budget would then bound the world's step too.
---@param inputs table[] Each has the name of an action, and then its arguments.
function battle.tick(inputs)
  battle.ticks = battle.ticks + 1
  deliver_paths()
  for _, input in ipairs(inputs) do
    local action = actions[input[1]] or error("unknown action " .. input[1], 0)
    action(table.unpack(input, 2))
  end
  world:advance(battle.TICK)
  world:step(math.huge)
end

return battle
