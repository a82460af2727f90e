-- Writes ten modules of about 400 lines each. The programs find them through LUA_PATH.
local dir = require "pl.dir"
local support = require "spec.support"
local utils = require "pl.utils"

local MODULES, FUNCTIONS = 10, 30

local FUNCTION = [[
-- Adds up the items that are within the limit, and names the others.
function M.step_NUMBER(items, options)
  local total, rejected = 0, {}
  for index, item in ipairs(items) do
    if item <= (options and options.limit or defaults.limit) then
      total = total + item * NUMBER
    else
      rejected[#rejected + 1] = ("item %d is too large for step NUMBER"):format(index)
    end
  end
  return total, table.concat(rejected, ", ")
end

]]

local function write_modules(folder)
  local parts = { "local M = {}\nlocal defaults = { limit = 100 }\n\n" }
  for number = 1, FUNCTIONS do
    parts[#parts + 1] = FUNCTION:gsub("NUMBER", number)
  end
  parts[#parts + 1] = "return M\n"
  assert(dir.makepath(folder))
  for number = 1, MODULES do
    assert(utils.writefile(("%s/part%d.lua"):format(folder, number), table.concat(parts)))
  end
end

return {
  title = "a new heap for a function that needs ten modules, one at a time",
  unit = "ns",
  targets = { { "gmp.lua", "pthread.c", 3 } },
  measure = function(argv, env)
    local folder = support.build .. "/bench/spawn-modules/generated"
    write_modules(folder)
    env.LUA_PATH = folder .. "/?.lua;./bench/common/?.lua;;"
    local output = support.succeeded(support.execute(argv, { env = env, timeout = 300 }))
    return assert(tonumber(output), output)
  end,
}
