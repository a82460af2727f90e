local chan = require "cqueues_chan"
local cqueues = require "cqueues"
local measure = require "measure"

local loop, ping, pong = cqueues.new(), chan(), chan()

measure.time_each(200000, function(count)
  local n = 0
  loop:wrap(function()
    for _ = 1, count do
      pong:send(ping:recv() + 1)
    end
  end)
  loop:wrap(function()
    for _ = 1, count do
      ping:send(n)
      n = pong:recv()
    end
  end)
  assert(loop:loop())
  assert(n == count)
end)
