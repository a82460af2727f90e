local gmp = require "gmp"
local measure = require "measure"

local WRITERS = 8
local log = gmp.chan(256)

measure.time_each(1000000, function(count)
  for writer = 1, WRITERS do
    gmp.spawn(function()
      for n = 1, count // WRITERS do
        log:send(("writer %d has done item %d"):format(writer, n))
      end
    end)
  end
  for _ = 1, count // WRITERS * WRITERS do
    assert(#log:recv() >= 24)
  end
end)
