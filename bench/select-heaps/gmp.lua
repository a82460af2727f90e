local gmp = require "gmp"
local measure = require "measure"

local PRODUCERS = 8

measure.time_each(1000000, function(count)
  local cases, each = {}, count // PRODUCERS
  for i = 1, PRODUCERS do
    local ch = gmp.chan(16)
    cases[i] = ch
    gmp.spawn(function()
      for n = 1, each do
        ch:send(n)
      end
    end)
  end
  local sum = 0
  for _ = 1, each * PRODUCERS do
    local _, n = gmp.select(cases)
    sum = sum + n
  end
  assert(sum == PRODUCERS * each * (each + 1) // 2)
end)
