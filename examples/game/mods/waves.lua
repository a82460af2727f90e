-- A mod. It has no files and no engine, and 100 ms of CPU time for each call.
-- luacheck: globals next_wave

local leaks_before = 0

---Waves grow, and their creeps toughen for as long as none gets through.
---@return integer count
---@return integer health
function next_wave(number, _, leaks)
  local is_held = leaks == leaks_before
  leaks_before = leaks
  return math.min(100, 6 + number + math.random(3)), math.min(100, is_held and 5 + number or 5)
end
