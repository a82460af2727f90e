local gmp = require "gmp"
local measure = require "measure"

local BATCH = 1000
local go, group = gmp.go, gmp.waitgroup()

local function work()
  group:done()
end

measure.time_each(3000000, function(count)
  for _ = 1, count // BATCH do
    group:add(BATCH)
    for _ = 1, BATCH do
      go(work)
    end
    group:wait()
  end
end)
