local gmp = require "gmp"
local measure = require "bench.common.measure"

local nc <close> = assert(gmp.nats.connect(os.getenv "BENCH_NATS_URL"))
local move = { id = 0, kind = "move" }

measure.time_each(2000000, function(count)
  for id = 1, count do
    move.id = id
    assert(nc:publish("bench", move))
  end
  assert(nc:flush())
end)
