local gmp = require "gmp"
local measure = require "measure"

--- Prints the microseconds within which `share` of light pool tasks end, while every P computes.
---@param share number
return function(share)
  local pool <close> = gmp.pool()
  local started = gmp.chan()
  pool:each(function() end)
  for _ = 1, gmp.stats().procs do
    gmp.spawn(function()
      started:send(true)
      local n = 0
      while true do
        n = n + 1
      end
    end)
    started:recv()
  end
  local times = {}
  for i = 1, measure.scaled(300) do
    gmp.sleep "2ms"
    local start = gmp.now()
    assert(pool:run(math.abs, -i) == i)
    times[i] = gmp.now() - start
  end
  table.sort(times)
  print(times[math.ceil(#times * share)] * 1e6)
end
