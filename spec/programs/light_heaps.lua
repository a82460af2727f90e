-- The only P computes, and its slice lasts an hour. A light heap still answers a channel, a timer
-- and a socket, even while another has blocked its thread, and the computation goes on.
local gmp = require "gmp"
local net = require "gmp.net"

local requests, replies, progress = gmp.chan(), gmp.chan(), gmp.atomic()

gmp.config { slice = "1h" } -- No tick counts against the light heap.
gmp.spawn(function()
  local listener = assert(net.listen("tcp", "127.0.0.1:0"))
  replies:send(listener:addr())
  local conn = assert(listener:accept())
  gmp.go(function()
    for _ = 1, 4 do
      assert(conn:write(assert(conn:read "L")))
    end
  end)
  for delay in requests:iter() do
    gmp.sleep(delay)
    replies:send(delay)
  end
end)
local conn = assert(net.dial("tcp", replies:recv()))

local function ask_in_every_way()
  for _, delay in ipairs { 0, 0.001 } do
    requests:send(delay)
    assert(replies:recv() == delay)
  end
  assert(conn:write "hello\n")
  assert(conn:read "l" == "hello")
end

local function await_progress()
  local before = progress:load()
  repeat
    gmp.sleep "1ms"
  until progress:load() > before
end

ask_in_every_way()

local blocker = gmp.chan()
gmp.spawn(function()
  local probe = require "probe"
  blocker:send "ready"
  blocker:recv()
  replies:send "blocking"
  probe.hang()
end)
blocker:recv()

-- Closing a sandbox wakes its callers under a lock.
local box = gmp.sandbox()
gmp.spawn(function()
  replies:send(select(2, box:run("(...):send 'running' gmp.sleep(3600)", replies)))
end)
assert(replies:recv() == "running")

gmp.config { slice = "10ms" }
gmp.spawn(function()
  while true do
    progress:add()
  end
end)
await_progress()

-- The new heap runs once the other has had a whole slice. That one's next slice is the long one.
gmp.run(function()
  gmp.config { slice = "1h" }
end)
await_progress()

ask_in_every_way()
blocker:send "block"
assert(replies:recv() == "blocking")
gmp.sleep(0.001) -- Nobody asks about a job that is younger.
box:close()
assert(replies:recv() == "closed")
for _ = 1, 2 do
  ask_in_every_way()
end
await_progress()
