local gmp = require "gmp"
local measure = require "measure"

measure.time_each(2000000, function(count)
  local cases = {}
  for producer = 1, 4 do
    local ch = gmp.chan()
    cases[producer] = ch
    gmp.go(function()
      for _ = 1, count // 4 do
        ch:send(1)
      end
    end)
  end
  local select, sum = gmp.select, 0
  for _ = 1, count do
    local _, value = select(cases)
    sum = sum + value
  end
  assert(sum == count)
end)
