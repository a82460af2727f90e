-- Each of BATCH goroutines waits for its put to be stored. Then the jobs are taken in batches.
local gmp = require "gmp"
local measure = require "bench.common.measure"

local BATCH = 250

local nc <close> = assert(gmp.nats.connect(os.getenv "BENCH_NATS_URL"))
local queue = assert(nc:queue("bench", { prefetch = BATCH }))

measure.time_each(50000, function(count)
  local group, sum = gmp.group(), 0
  for first = 1, BATCH do
    group:go(function()
      for id = first, count, BATCH do
        assert(queue:put { id = id, kind = "move" })
      end
    end)
  end
  group:wait()
  local jobs = queue:chan()
  for _ = 1, count do
    local job = jobs:recv()
    sum = sum + job.value.id
    assert(job:ack())
  end
  assert(nc:flush() and sum == count * (count + 1) // 2)
end)
