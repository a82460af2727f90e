local gmp = require "gmp"
local measure = require "measure"

local CALLERS = 100
local requests = gmp.chan()
local pool <close> = gmp.pool()

gmp.go(function()
  for request in requests:iter() do
    request.reply:send(request.n + 1)
  end
end)

local function call(times)
  for n = 1, times do
    local reply = gmp.chan(1)
    requests:send { n = n, reply = reply }
    assert(reply:recv() == n + 1)
  end
end

measure.time_each(300000, function(count)
  for _ = 1, CALLERS do
    pool:go(call, count // CALLERS)
  end
  pool:wait()
end)
