-- One heap installs the adapter. It must reach the others, and what they took from LuaSocket
-- before.

local socket = require "socket"
local gmp = require "gmp"
local function lets_siblings_run(sleep)
  local ran = false
  gmp.go(function()
    ran = true
  end)
  sleep(0.001)
  return ran
end
local sleep = socket.sleep
local is_windows = os.getenv "GMP_SYSTEM" == "windows"
local datagrams = is_windows and socket.udp() or require("socket.unix").dgram()
assert(not is_windows or datagrams:setsockname("127.0.0.1", 0))
datagrams:settimeout(0.001)
local ready, go_on, group = gmp.chan(), gmp.chan(), gmp.group()
group:spawn(function()
  local own_sleep = require("socket").sleep
  assert(not lets_siblings_run(own_sleep))
  ready:send(true)
  go_on:recv()
  assert(lets_siblings_run(own_sleep))
end)
ready:recv()
assert(not lets_siblings_run(sleep))
gmp.offload(function()
  gmp.socket.install()
end)
go_on:close()
group:wait()
assert(lets_siblings_run(sleep))
assert(gmp.offload(function()
  return lets_siblings_run(require("socket").sleep)
end))
assert(select(2, datagrams:receive()) == "timeout")
