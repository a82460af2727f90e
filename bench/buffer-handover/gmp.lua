local gmp = require "gmp"
local measure = require "measure"

local there, back = gmp.chan(), gmp.chan()
local buffer = gmp.buffer(64 << 20)
buffer:fill(1)

gmp.spawn(function()
  for received in there:iter() do
    back:send(received:unpack(#received, "B"))
  end
end)

-- Each slice is new to the other heap, as a new buffer would be. The reply is counted too.
measure.time_each(200000, function(count)
  for _ = 1, count do
    there:send(buffer:slice())
    assert(back:recv() == 1)
  end
end)
