local gmp = require "gmp"
local measure = require "measure"

for _ = 1, 10000 do
  gmp.go(gmp.sleep, 3600)
end
gmp.yield()

measure.time_each(3000000, function(count)
  local step = gmp.step
  for _ = 1, count do
    assert(step() > 0)
  end
end)
