-- A tower defence in which every creep, tower and spark is a goroutine, written as a plain loop.
-- Click to add or remove a wall. Space pauses, S is slow motion, F is fast, and Escape quits.
-- luacheck: read globals engine, globals frame on_key on_click game
local gmp = require "gmp"

gmp.config { clock = "manual" } -- Sleeps follow game time, which moves only in `frame`.

local COLUMNS, ROWS, CELL = 32, 20, 24
local BASE = 10 * COLUMNS + 30 -- A cell is row * COLUMNS + column, both from 0.
local GATES = { 2 * COLUMNS, 10 * COLUMNS, 17 * COLUMNS }
local TOWERS = { { 11, 5 }, { 11, 14 }, { 17, 9 }, { 23, 6 }, { 23, 13 } }
local GAPS = { [5] = { 6, 13 }, [11] = { 1, 10, 18 }, [17] = { 4, 15 }, [23] = { 10 } }
local HEALTH, RANGE = 6, 4

game = { speed = 1, paused = false, kills = 0, leaks = 0, paths = 0, walls = {}, creeps = {} }
local walls, creeps, beams, sparks = game.walls, game.creeps, {}, {}

for column, gaps in pairs(GAPS) do
  for row = 0, ROWS - 1 do
    walls[row * COLUMNS + column] = true
  end
  for _, row in ipairs(gaps) do
    walls[row * COLUMNS + column] = nil
  end
end

-- Path-finding runs in parallel on a pool, so it never costs the game a frame.

local pool = gmp.pool()
local map = gmp.freeze(walls) -- Every search reads it in place. A click makes a new one.

---@param blocked table<integer, boolean> The frozen walls.
---@param start integer
---@return integer[]? cells The shortest way to the base, without `start`.
local function find_path(blocked, start)
  local toward, queue = { [BASE] = BASE }, { BASE }
  for _, cell in ipairs(queue) do
    local column = cell % COLUMNS
    local left, right = column > 0 and cell - 1, column < COLUMNS - 1 and cell + 1
    for _, next in ipairs { left, right, cell - COLUMNS, cell + COLUMNS } do
      local is_inside = next and next >= 0 and next < COLUMNS * ROWS
      if is_inside and not toward[next] and (next == start or not blocked[next]) then
        toward[next], queue[#queue + 1] = cell, next
      end
    end
  end
  if not toward[start] then
    return nil
  end
  local cells = { toward[start] }
  while cells[#cells] ~= BASE do
    cells[#cells + 1] = toward[cells[#cells]]
  end
  return cells
end

-- Entities

---Where a creep is now, in cells: part of the way through its present stride.
local function position(creep)
  local done = math.min(1, (gmp.now() - creep.since) / creep.stride)
  local x, y = creep.from % COLUMNS, creep.from // COLUMNS
  return x + (creep.to % COLUMNS - x) * done, y + (creep.to // COLUMNS - y) * done
end

---Keeps `thing` in `set` for a while.
local function show(set, thing, duration)
  set[thing] = gmp.now()
  gmp.sleep(duration)
  set[thing] = nil
end

local function remove(creep)
  creeps[creep] = nil
  gmp.go(show, sparks, { position(creep) }, 0.6)
end

---A creep's whole life. It ends at the base, or wherever it is when its task is canceled.
local function walk(creep)
  creeps[creep] = true
  local _ <close> = gmp.defer(remove, creep)
  while creep.to ~= BASE do
    local searched = map
    creep.path, creep.step = pool:run(find_path, searched, creep.to), 0
    game.paths = game.paths + 1
    if not creep.path then
      gmp.sleep(0.5)
    end
    for step, cell in ipairs(creep.path or {}) do
      if searched ~= map then
        break
      end
      creep.from, creep.to, creep.since, creep.step = creep.to, cell, gmp.now(), step
      gmp.sleep(creep.stride)
    end
  end
  game.leaks = game.leaks + 1
end

local function hit(creep)
  creep.health = creep.health - 1
  if creep.health == 0 then
    game.kills = game.kills + 1
    creep.task:cancel()
  end
end

local function find_target(x, y)
  for creep in pairs(creeps) do
    local creep_x, creep_y = position(creep)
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
      show(beams, { x, y, position(target) }, 0.15)
    end
    gmp.sleep(0.1)
  end
end

for _, tower in ipairs(TOWERS) do
  gmp.go(guard, table.unpack(tower))
end

gmp.go(function()
  for now in gmp.ticker(0.3):iter() do
    local gate = GATES[math.random(#GATES)]
    local creep = { from = gate, to = gate, since = now, health = HEALTH }
    creep.stride = 0.12 + math.random() * 0.15
    creep.task = gmp.task(walk, creep)
  end
end)

-- Drawing

local function square(color, x, y, size)
  engine.box(color, (x + 0.5) * CELL - size / 2, (y + 0.5) * CELL - size / 2, size, size)
end

local function mark(color, cell, size)
  square(color, cell % COLUMNS, cell // COLUMNS, size)
end

local function draw_map()
  engine.box(0x151a24, 0, 0, COLUMNS * CELL, ROWS * CELL)
  for creep in pairs(creeps) do
    for step = (creep.step or 0) + 1, #(creep.path or {}) do
      mark(0x34435e, creep.path[step], 4)
    end
  end
  for cell in pairs(walls) do
    mark(0x4a5568, cell, CELL - 2)
  end
  for _, gate in ipairs(GATES) do
    mark(0x6b3340, gate, CELL)
  end
  for _, tower in ipairs(TOWERS) do
    square(0x4fc3f7, tower[1], tower[2], CELL - 6)
  end
  mark(0x66bb6a, BASE, CELL + 6)
end

local function draw_entities()
  for creep in pairs(creeps) do
    local x, y = position(creep)
    square(0xef5350, x, y, 12)
    engine.box(0x9ccc65, x * CELL + 3, y * CELL, 18 * creep.health / HEALTH, 3)
  end
  for beam in pairs(beams) do
    local x1, y1, x2, y2 = table.unpack(beam)
    engine.line(
      0xb3e5fc,
      (x1 + 0.5) * CELL,
      (y1 + 0.5) * CELL,
      (x2 + 0.5) * CELL,
      (y2 + 0.5) * CELL
    )
  end
  for spark, since in pairs(sparks) do
    local radius = 0.2 + gmp.now() - since
    for angle = 0, 6, math.pi / 4 do
      square(0xffca28, spark[1] + radius * math.cos(angle), spark[2] + radius * math.sin(angle), 4)
    end
  end
end

-- What the engine calls

---@param elapsed number Real seconds since the last frame.
function frame(elapsed)
  gmp.advance(game.paused and 0 or math.min(elapsed, 0.05) * game.speed)
  gmp.step(0.004)
  draw_map()
  draw_entities()
  local pace = game.paused and "paused" or game.speed .. "x"
  engine.title(("%d stopped, %d through (%s)"):format(game.kills, game.leaks, pace))
end

function on_key(key)
  local speed = ({ S = 0.25, F = 4 })[key]
  if speed then
    game.speed = game.speed == speed and 1 or speed
  end
  if key == "Space" then
    game.paused = not game.paused
  end
  if key == "Escape" then
    engine.quit()
  end
end

function on_click(x, y)
  local cell = y // CELL * COLUMNS + x // CELL
  walls[cell] = not walls[cell] and cell ~= BASE or nil
  map = gmp.freeze(walls)
end
