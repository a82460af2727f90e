local gmp = require "gmp"
local measure = require "measure"

local first = gmp.chan(64)
local last = first
for _ = 1, 3 do
  local input, output = last, gmp.chan(64)
  gmp.spawn(function()
    for n in input:iter() do
      output:send(n + 1)
    end
    output:close()
  end)
  last = output
end

measure.time_each(1000000, function(count)
  gmp.go(function()
    for n = 1, count do
      first:send(n)
    end
    first:close()
  end)
  local sum = 0
  for n in last:iter() do
    sum = sum + n
  end
  assert(sum == count * (count + 7) // 2)
end)
