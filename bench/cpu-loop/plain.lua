local jobs = require "jobs"
local measure = require "measure"

measure.time_each(200000000, jobs.loop)
