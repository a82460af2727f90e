local gmp = require "gmp"
local measure = require "measure"

local pool <close> = gmp.pool()

local function double(n)
  return 2 * n
end

local COUNT = 500000
local items, results = {}, nil
for i = 1, measure.scaled(COUNT) do
  items[i] = i
end
measure.time_each(COUNT, function()
  results = pool:map(double, items)
end)
for i = 1, #items do
  assert(results[i] == 2 * i)
end
