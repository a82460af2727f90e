local gmp = require "gmp"
local measure = require "measure"

local BATCH = 1000
local pool <close> = gmp.pool()

local function double(n)
  return 2 * n
end

measure.time_each(1000000, function(count)
  local tasks = {}
  for _ = 1, count // BATCH do
    for i = 1, BATCH do
      tasks[i] = pool:go(double, i)
    end
    for i = 1, BATCH do
      assert(tasks[i]:wait() == 2 * i)
    end
  end
end)
