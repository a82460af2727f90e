local gmp = require "gmp"
local measure = require "measure"

local jobs, results = gmp.chan(), gmp.chan()

for _ = 1, 4 do
  gmp.spawn(function()
    for n in jobs:iter() do
      results:send(n * n)
    end
  end)
end

measure.time_each(500000, function(count)
  gmp.go(function()
    for n = 1, count do
      jobs:send(n)
    end
    jobs:close()
  end)
  local sum = 0
  for _ = 1, count do
    sum = sum + results:recv()
  end
  assert(sum == count * (count + 1) * (2 * count + 1) // 6)
end)
