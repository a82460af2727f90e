-- changes_thread.lua WHERE: a goroutine parks "in Lua" or "under a C frame", and must resume on
-- another thread. Two spinning heaps hold both threads, and the one on its old thread stays there.
local gmp = require "gmp"
local where = ...

gmp.config { procs = 2, slice = "1h" }
local probe = require "probe"
local gate, threads = gmp.chan(), gmp.chan(2)
gmp.spawn(function()
  local luggage = { "intact" }
  threads:send(probe.thread_id())
  if where == "in Lua" then
    gate:recv()
  else
    probe.call(gate.recv, gate)
  end
  threads:send(luggage[1] == "intact" and probe.thread_id())
end)
local home, hogs = threads:recv(), {}
for _ = 1, 2 do
  local leave = gmp.chan(1)
  gmp.spawn(function()
    threads:send(probe.thread_id())
    while #leave == 0 do
    end
  end)
  hogs[threads:recv()] = leave
end
for thread, leave in pairs(hogs) do
  if thread ~= home then
    leave:send(true)
  end
end
gate:send(true)
local abroad = threads:recv()
assert(abroad and abroad ~= home)
