local gmp = require "gmp"
local measure = require "measure"

measure.time_each(10000, function(count)
  for n = 1, count do
    local _ <close> = gmp.sandbox { globals = { n = n } }
  end
end)
