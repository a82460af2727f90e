-- on_error gets the very error that arose in the main heap, and the channels in it stay local.
local gmp = require "gmp"
local net = require "gmp.net"

local channel, reports = gmp.chan(1), gmp.chan(1)
local alive = setmetatable({}, { __mode = "k" })
gmp.config {
  on_error = function(err)
    reports:send(alive[err] and err.reply == channel)
  end,
}

local function new_error(reply)
  local err = { reply = reply }
  alive[err] = true
  return err
end

local function fail()
  error(new_error(channel))
end

gmp.go(fail)
assert(reports:recv())

gmp.test(function()
  gmp.task(fail)
  assert(reports:recv())
  gmp.group():go(fail)
  assert(reports:recv())
end)

local listener = assert(net.listen("tcp", "127.0.0.1:0"))
local server = gmp.task(net.serve, listener, fail)
assert(net.dial("tcp", listener:addr())):close()
assert(reports:recv())
listener:close()
server:wait()

local value = {}
channel:send(value)
assert(channel:recv() == value)

-- An error is not kept once it has been reported or taken, here or in another heap.
local function take_elsewhere()
  local group = gmp.group()
  group:go(error, new_error()):done():recv()
  gmp.offload(pcall, group.wait, group)
end
gmp.run(pcall, gmp.run, fail)
gmp.run(take_elsewhere)
while next(alive) do
  gmp.sleep "1ms"
  collectgarbage()
end
assert(#reports == 0)
