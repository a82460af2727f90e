local gmp = require "gmp"
local measure = require "measure"

local ping, pong, done = gmp.chan(), gmp.chan(), gmp.chan()

measure.time_each(2000000, function(count)
  gmp.go(function()
    for _ = 1, count do
      pong:send(ping:recv() + 1)
    end
  end)
  gmp.go(function()
    local n = 0
    for _ = 1, count do
      ping:send(n)
      n = pong:recv()
    end
    done:send(n)
  end)
  assert(done:recv() == count)
end)
