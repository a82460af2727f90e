-- The publisher stays WINDOW messages ahead, so that none is dropped.
local gmp = require "gmp"
local measure = require "bench.common.measure"

local WINDOW = 20000

local nc <close> = assert(gmp.nats.connect(os.getenv "BENCH_NATS_URL"))
local sub = assert(nc:subscribe "bench")
local move = { id = 0, kind = "move" }

measure.time_each(1000000, function(count)
  for id = 1, count + WINDOW do
    if id <= count then
      move.id = id
      assert(nc:publish("bench", move))
    end
    assert(id <= WINDOW or sub:recv().value.id == id - WINDOW)
  end
end)
