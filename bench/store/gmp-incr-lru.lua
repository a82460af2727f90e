local gmp = require "gmp"
local keys = require "keys"
local measure = require "measure"

local store = keys.fill(gmp.store { max_bytes = 16 << 20 })
measure.time_each(20000000, function(count)
  keys.incr(store, count)
end)
