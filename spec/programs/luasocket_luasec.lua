-- luasocket_luasec.lua CERT KEY: LuaSec's timeouts, and the cancellation of its calls.
local gmp = require "gmp"
local socket = require "socket"
local tools = require "spec.support.luasocket"
local pair, begin, same = tools.pair, tools.begin, tools.same

local ssl = require "ssl"
local options = { mode = "server", protocol = "any", certificate = arg[1], key = arg[2] }
local function wrapped()
  local near, far = pair()
  return ssl.wrap(near, { mode = "client", protocol = "any" }), ssl.wrap(far, options)
end
local near, far = wrapped()
near:settimeout(0.005)
same({ false, "wantread" }, near:dohandshake())
near:settimeout(nil)
local shaking = begin(near.dohandshake, near)
assert(far:dohandshake() and shaking:wait())
far:settimeout(0.02)
near:send "ha"
same({ nil, "wantread", "ha" }, far:receive())
local flood = ("x"):rep(1024):rep(32 << 10)
assert(not gmp.timeout(0.05, near.send, near, flood) and near:getfd() < 0)
near, far = wrapped()
shaking = begin(near.dohandshake, near)
assert(far:dohandshake() and shaking:wait())
assert(far:send "hello\n" and near:receive())
begin(function()
  near:send "request\n"
  socket.select { near }
end):close()
assert(select(2, near:send "next\n"):find "unread")
near, far = wrapped()
assert(not gmp.timeout(0.001, near.dohandshake, near))
same({ false, "closed" }, near:dohandshake())
far:close()
