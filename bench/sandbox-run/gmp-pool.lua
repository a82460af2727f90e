local gmp = require "gmp"
local measure = require "measure"

local pool <close> = gmp.pool { size = 1 }

local function increment(n)
  return n + 1
end

measure.time_each(100000, function(count)
  for n = 1, count do
    assert(pool:run(increment, n) == n + 1)
  end
end)
