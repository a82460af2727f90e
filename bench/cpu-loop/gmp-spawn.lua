local gmp = require "gmp"
local jobs = require "jobs"
local measure = require "measure"

measure.time_each(200000000, function(count)
  gmp.offload(jobs.loop, count)
end)
