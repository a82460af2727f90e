local chan = require "cqueues_chan"
local cqueues = require "cqueues"
local measure = require "measure"

local loop, a, b, c, d = cqueues.new(), chan(), chan(), chan(), chan()

local function select()
  while true do
    local ready = a.value and a or b.value and b or c.value and c or d.value and d
    if ready then
      return ready:recv()
    end
    cqueues.poll(a.filled, b.filled, c.filled, d.filled)
  end
end

measure.time_each(400000, function(count)
  for _, ch in ipairs { a, b, c, d } do
    loop:wrap(function()
      for _ = 1, count // 4 do
        ch:send(1)
      end
    end)
  end
  local sum = 0
  loop:wrap(function()
    for _ = 1, count do
      sum = sum + select()
    end
  end)
  assert(loop:loop())
  assert(sum == count)
end)
