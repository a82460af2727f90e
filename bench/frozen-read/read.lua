-- Returns a function that times reads of what `prepare` makes of a table.
local measure = require "measure"

local KEYS = 1000

return function(prepare)
  local keys, numbers = {}, {}
  for i = 1, KEYS do
    keys[i] = "key" .. i
    numbers[keys[i]] = i
  end
  local prepared = prepare(numbers)
  measure.time_each(20000000, function(count)
    local t, names, sum = prepared, keys, 0
    for _ = 1, count // KEYS do
      for i = 1, KEYS do
        sum = sum + t[names[i]]
      end
    end
    assert(sum == count // KEYS * (KEYS * (KEYS + 1) // 2))
  end)
end
