local gmp = require "gmp"
local measure = require "measure"

local go, group = gmp.go, gmp.waitgroup()

local function work()
  group:done()
end

measure.time_each(1000000, function(count)
  group:add(count)
  for _ = 1, count do
    go(work)
  end
  group:wait()
end)
