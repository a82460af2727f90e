local gmp = require "gmp"
local jobs = require "jobs"
local measure = require "measure"

-- A module's function cannot enter a sandbox, but a fresh copy of it can.
local loop = assert(load(string.dump(jobs.loop)))
local box <close> = gmp.sandbox { cpu = math.huge, globals = { loop = loop } }

measure.time_each(200000000, function(count)
  assert(box:run("loop(...)", count))
end)
