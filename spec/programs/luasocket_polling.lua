-- Loops that poll with a timeout of zero, each of which ends only if a sibling runs.
local gmp = require "gmp"
local socket = require "socket"
gmp.socket.install()

local function poll(object, method, ...)
  object:settimeout(0)
  while true do
    local result, reason = object[method](object, ...)
    if reason ~= "timeout" then
      return assert(result, reason)
    end
  end
end
local server, client = assert(socket.bind("127.0.0.1", 0)), socket.tcp()
gmp.go(client.connect, client, "127.0.0.1", (select(2, server:getsockname())))
local peer = poll(server, "accept")
local line = require("spec.support.sockets").noise(4 << 20):gsub("%c", "x")
gmp.go(function()
  assert(client:send(client:receive() .. "\n"))
end)
peer:settimeout(0)
local message, last = line .. "\n", 0
local done, reason
repeat
  done, reason, last = peer:send(message, last + 1)
until reason ~= "timeout"
local echo, part
repeat
  echo, reason, part = peer:receive("*l", part)
until reason ~= "timeout"
assert(done == #message and echo == line)

gmp.go(client.send, client, "!")
repeat
until socket.select({ peer }, nil, 0)[1]

local udp = socket.udp()
assert(udp:setsockname("127.0.0.1", 0))
gmp.go(udp.sendto, udp, "ping", "127.0.0.1", (select(2, udp:getsockname())))
assert(poll(udp, "receive") == "ping")
