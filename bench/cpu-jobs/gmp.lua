local gmp = require "gmp"
local jobs = require "jobs"
local measure = require "measure"

gmp.config { procs = 2 }

measure.time_each(240, function(count)
  local results, finished = gmp.chan(count), 0
  for index = 1, count do
    gmp.spawn(function()
      results:send(jobs.uneven(index))
    end)
  end
  for _ = 1, count do
    finished = finished + results:recv()
  end
  assert(finished == count)
end)
