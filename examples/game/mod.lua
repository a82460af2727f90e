-- Runs a mod, which designs the waves, in a sandbox. See mods/waves.lua.
--
-- A mod may be slow, wrong or hostile, and need not repeat. So it runs outside the world, and its
-- answers are checked and then become inputs, like the player's clicks.
local gmp = require "gmp"

local USUAL_COUNT, USUAL_HEALTH = 10, 6
local PATIENCE = "10s"

local function is_between(value, least, most)
  return math.type(value) == "integer" and value >= least and value <= most
end

---`box:run`, with a limit on waiting: `cpu` does not stop a mod that sleeps for ever.
---@return string? problem
---@return any ... The first two results.
local function ask(box, source, ...)
  local is_in_time, ok, first, second = gmp.timeout(PATIENCE, box.run, box, source, ...)
  if not is_in_time then
    return "timeout"
  elseif not ok then
    return type(first) == "string" and first:sub(1, 200) or "it raised a " .. type(first)
  end
  return nil, first, second
end

---Answers requests until the mod fails at one.
---@return string problem
local function consult(path, battle, give)
  local file <close> = assert(io.open(path))
  local box <close> = gmp.sandbox { name = path, memory = 4 << 20, cpu = "100ms" }
  local load_problem = ask(box, assert(file:read "a"))
  while true do
    local number = battle.wave_requests:recv()
    if load_problem then
      return load_problem
    end
    local problem, count, health =
      ask(box, "return next_wave(...)", number, battle.kills, battle.leaks)
    if problem then
      return problem
    elseif not (is_between(count, 1, 100) and is_between(health, 1, 100)) then
      return "next_wave must return two whole numbers from 1 to 100"
    end
    give { "wave", count, health }
  end
end

---Answers each of the battle's requests for a wave. After a mod fails, plain waves follow.
---@param path string
---@param battle table
---@param give fun(input: table)
return function(path, battle, give)
  print("the mod is off: " .. consult(path, battle, give))
  repeat
    give { "wave", USUAL_COUNT, USUAL_HEALTH }
  until not battle.wave_requests:recv()
end
