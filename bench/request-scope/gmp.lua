local gmp = require "gmp"
local measure = require "measure"

local function handle(request)
  local parts = { 0, 0, 0 }
  local group <close> = gmp.group()
  for i = 1, 3 do
    group:go(function()
      parts[i] = request + i
    end)
  end
  group:wait()
  return parts[1] + parts[2] + parts[3]
end

measure.time_each(200000, function(count)
  gmp.run(function()
    for request = 1, count do
      local in_time, sum = gmp.timeout(1, handle, request)
      assert(in_time and sum == 3 * request + 6)
    end
  end)
end)
