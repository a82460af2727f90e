-- The map is a buffer with a byte for each cell, which is 1 for a wall. The path-finders all read
-- the same bytes in place, so a map is never changed: a new wall makes a new one.
local gmp = require "gmp"

local COLUMNS, ROWS = 32, 20
local BASE = 10 * COLUMNS + 30 -- A cell is row * COLUMNS + column, both from 0.
local GAPS = { [5] = { 6, 13 }, [11] = { 1, 10, 18 }, [17] = { 4, 15 }, [23] = { 10 } }

local map = { COLUMNS = COLUMNS, ROWS = ROWS, BASE = BASE }
map.GATES = { 2 * COLUMNS, 10 * COLUMNS, 17 * COLUMNS }
map.TOWERS = { { 11, 5 }, { 11, 14 }, { 17, 9 }, { 23, 6 }, { 23, 13 } }

---@return gmp.Buffer walls
function map.new()
  local walls = gmp.buffer(COLUMNS * ROWS)
  local bytes = walls:view "u8"
  for column, gaps in pairs(GAPS) do
    for row = 0, ROWS - 1 do
      bytes[row * COLUMNS + column + 1] = 1
    end
    for _, row in ipairs(gaps) do
      bytes[row * COLUMNS + column + 1] = 0
    end
  end
  return walls
end

---@param walls gmp.Buffer
---@param cell integer
---@return gmp.Buffer walls A copy, with a wall added or removed there.
function map.toggled(walls, cell)
  local copy = gmp.buffer(walls)
  local bytes = copy:view "u8"
  bytes[cell + 1] = cell == BASE and 0 or 1 - bytes[cell + 1]
  return copy
end

---@param walls gmp.Buffer
---@param start integer
---@return integer[]? cells The shortest way to the base, without `start`.
function map.find_path(walls, start)
  local bytes = walls:view "u8"
  local toward, queue = { [BASE] = BASE }, { BASE }
  for _, cell in ipairs(queue) do
    local column = cell % COLUMNS
    local left, right = column > 0 and cell - 1, column < COLUMNS - 1 and cell + 1
    for _, next in ipairs { left, right, cell - COLUMNS, cell + COLUMNS } do
      local is_inside = next and next >= 0 and next < COLUMNS * ROWS
      if is_inside and not toward[next] and (next == start or bytes[next + 1] == 0) then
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

return map
