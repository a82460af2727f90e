local gmp = require "gmp"
local measure = require "measure"

measure.time_each(10000000, function(count)
  local ch, sum = gmp.chan(1024), 0
  gmp.go(function()
    for n = 1, count do
      ch:send(n)
    end
  end)
  for _ = 1, count do
    sum = sum + ch:recv()
  end
  assert(sum == count * (count + 1) // 2)
end)
