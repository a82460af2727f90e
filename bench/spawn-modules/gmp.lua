local gmp = require "gmp"
local measure = require "measure"

local a, b, c = require "part1", require "part2", require "part3"
local d, e, f = require "part4", require "part5", require "part6"
local g, h, i, j = require "part7", require "part8", require "part9", require "part10"

local results = gmp.chan()

local function work()
  local total = 0
  for _, part in ipairs { a, b, c, d, e, f, g, h, i, j } do
    total = total + part.step_2 { 1, 2 }
  end
  results:send(total)
end

measure.time_each(1000, function(count)
  for _ = 1, count do
    gmp.spawn(work)
    assert(results:recv() == 60)
  end
end)
