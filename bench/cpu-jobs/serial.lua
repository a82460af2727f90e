local jobs = require "jobs"
local measure = require "measure"

measure.time_each(240, function(count)
  for index = 1, count do
    jobs.uneven(index)
  end
end)
