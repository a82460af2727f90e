local gmp = require "gmp"
local measure = require "measure"

local box <close> = gmp.sandbox()

measure.time_each(100000, function(count)
  for n = 1, count do
    assert(select(2, box:run("return ... + 1", n)) == n + 1)
  end
end)
