local gmp = require "gmp"
local measure = require "measure"

local results = gmp.chan()

local function work(n)
  results:send(n + 1)
end

measure.time_each(10000, function(count)
  for n = 1, count do
    gmp.spawn(work, n)
    assert(results:recv() == n + 1)
  end
end)
