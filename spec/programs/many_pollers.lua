-- Heaps that outnumber the pollers serve sockets and timers, each in turn, while `procs` changes.
-- Then nothing is left to wait for, which must be seen as a deadlock though Ms sleep in pollers.
-- With ONE_THREAD, every M but one is taken away once the pollers have been given out.
local gmp = require "gmp"
local net = require "gmp.net"

local HEAPS <const> = 6
gmp.config { procs = 4 }

local conns, controls, never = {}, {}, gmp.chan()
for n = 1, HEAPS do
  local control = gmp.chan()
  gmp.spawn(function()
    local listener = assert(net.listen("tcp", "127.0.0.1:0"))
    control:send(listener:addr())
    local conn = assert(listener:accept())
    gmp.go(function()
      for line in
        function()
          return conn:read "L"
        end
      do
        gmp.sleep(0.0005)
        assert(conn:write(line))
      end
    end)
    control:recv()
    conn:close()
    control:send(true)
    never:recv()
  end)
  conns[n], controls[n] = assert(net.dial("tcp", control:recv())), control
end

local function echo_through_all()
  for n, conn in ipairs(conns) do
    assert(conn:write(n .. "\n"))
    assert(conn:read "l" == tostring(n))
  end
end

local function lock_one_more_thread()
  local locked = gmp.chan()
  gmp.spawn(function()
    locked:send((pcall(gmp.lock_thread)))
    never:recv()
  end)
  return locked:recv()
end

echo_through_all()
if os.getenv "ONE_THREAD" then
  gmp.config { max_threads = 1 }
  repeat
  until not lock_one_more_thread()
end
for _, procs in ipairs { 1, 8, 2 } do
  gmp.config { procs = procs }
  echo_through_all()
end

-- A connection that has waited in one heap's poller is served in another heap.
local listener = assert(net.listen("tcp", "127.0.0.1:0"))
local near = assert(net.dial("tcp", listener:addr()))
local far = assert(listener:accept())
for round = 1, 3 do
  local waiting = gmp.chan()
  gmp.spawn(function()
    gmp.go(waiting.send, waiting, true) -- It runs once the read has parked.
    assert(far:write(assert(far:read "L")))
  end)
  waiting:recv()
  assert(near:write(round .. "\n") and near:read "l" == tostring(round))
end

-- A heap that is never idle polls for itself.
gmp.offload(function()
  local line
  gmp.go(function()
    line = far:read "l"
  end)
  gmp.yield()
  assert(near:write "busy\n")
  repeat
    gmp.yield()
  until line
  assert(line == "busy")
end)

for _, control in ipairs(controls) do
  control:send(true)
  control:recv()
end
local ok, message = pcall(never.recv, never)
assert(not ok and tostring(message):find "deadlock", message)
