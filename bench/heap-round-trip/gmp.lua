local gmp = require "gmp"
local measure = require "measure"

local ping, pong = gmp.chan(), gmp.chan()

gmp.spawn(function()
  for n in ping:iter() do
    pong:send(n + 1)
  end
end)

measure.time_each(200000, function(count)
  local n = 0
  for _ = 1, count do
    ping:send(n)
    n = pong:recv()
  end
  assert(n == count)
end)
