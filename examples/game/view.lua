-- Draws the battle, and never changes it.
-- luacheck: read globals engine
local battle = require "battle"
local map = require "map"

local COLUMNS, ROWS, CELL = map.COLUMNS, map.ROWS, 24

local view = {}

local function square(color, x, y, size)
  engine.box(color, (x + 0.5) * CELL - size / 2, (y + 0.5) * CELL - size / 2, size, size)
end

local function mark(color, cell, size)
  square(color, cell % COLUMNS, cell // COLUMNS, size)
end

local function draw_map()
  engine.box(0x151a24, 0, 0, COLUMNS * CELL, ROWS * CELL)
  for _, creep in ipairs(battle.creeps) do
    for step = (creep.step or 0) + 1, #(creep.path or {}) do
      mark(0x34435e, creep.path[step], 4)
    end
  end
  for index, byte in ipairs(battle.walls:view "u8") do
    if byte == 1 then
      mark(0x4a5568, index - 1, CELL - 2)
    end
  end
  for _, gate in ipairs(map.GATES) do
    mark(0x6b3340, gate, CELL)
  end
  for _, tower in ipairs(map.TOWERS) do
    square(0x4fc3f7, tower[1], tower[2], CELL - 6)
  end
  mark(0x66bb6a, map.BASE, CELL + 6)
end

local function draw_entities()
  for _, creep in ipairs(battle.creeps) do
    local x, y = battle.position(creep)
    square(0xef5350, x, y, 12)
    engine.box(0x9ccc65, x * CELL + 3, y * CELL, 18 * creep.health / creep.full_health, 3)
  end
  for beam in pairs(battle.beams) do
    local x1, y1, x2, y2 = table.unpack(beam)
    engine.line(
      0xb3e5fc,
      (x1 + 0.5) * CELL,
      (y1 + 0.5) * CELL,
      (x2 + 0.5) * CELL,
      (y2 + 0.5) * CELL
    )
  end
  for spark, since in pairs(battle.sparks) do
    local radius = 0.2 + battle.now() - since
    for angle = 0, 6, math.pi / 4 do
      square(0xffca28, spark[1] + radius * math.cos(angle), spark[2] + radius * math.sin(angle), 4)
    end
  end
end

function view.draw()
  draw_map()
  draw_entities()
end

---@return integer? cell The one at a point of the window.
function view.cell_at(x, y)
  local column, row = x // CELL, y // CELL
  return column >= 0 and column < COLUMNS and row >= 0 and row < ROWS and row * COLUMNS + column
    or nil
end

return view
