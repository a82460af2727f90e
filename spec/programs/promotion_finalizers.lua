-- Finalizers send and receive on a channel while it crosses to another heap for the first time.
local gmp = require "gmp"

collectgarbage("incremental", 1, 400, 4)
if _VERSION ~= "Lua 5.4" then -- Later releases ignore those arguments.
  collectgarbage("param", "pause", 1)
  collectgarbage("param", "stepmul", 40000)
  collectgarbage("param", "stepsize", 1024)
end
local interfered = 0
for round = 1, 40 do
  local channel, sent, received, crossing = gmp.chan(10000), 0, 0, true
  local function send()
    sent = sent + 1
    assert(channel:trysend { sent, gmp.const {}, {}, {}, function() end })
  end
  local function receive()
    local value = channel:recv(0)
    received = received + 1
    assert(value[1] == received)
  end
  for _ = 1, 200 do
    send()
  end
  local meddler, budget = {}, 50
  function meddler.__gc()
    if crossing and budget > 0 then
      budget, interfered = budget - 1, interfered + 1
      receive()
      send()
      if round % 4 == 0 and budget == 48 then
        gmp.spawn(function() end, channel)
      end
      setmetatable({}, meddler)
    end
  end
  setmetatable({}, meddler)
  gmp.spawn(function() end, channel)
  crossing = false
  while #channel > 0 do
    receive()
  end
  assert(received == sent)
end
assert(interfered > 0)
