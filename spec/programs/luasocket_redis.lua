-- luasocket_redis.lua COUNT: COUNT lua-redis clients at a time, against a server that this starts.
local gmp = require "gmp"
gmp.socket.install()

-- Debian has lua-redis only in the folders of older versions of Lua.
package.path = package.path .. ";/usr/share/lua/5.3/?.lua"
local redis, count = require "redis", tonumber((...))
local port = require("spec.support.sockets").vacant():match "%d+$"
local folder = gmp.fs.tempdir()
local _ <close> = gmp.defer(gmp.fs.remove, folder, { recursive = true })
local server <close> = assert(
  gmp.process.start(
    { "redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "" },
    { cwd = folder }
  )
)
repeat
until assert(server.stdout:read()):find "Ready to accept"

local clients, control = gmp.group(), redis.connect("127.0.0.1", port)
for i = 1, count do
  clients:go(function()
    local client = redis.connect("127.0.0.1", port)
    client:incr "arrived"
    assert(client:blpop("queue" .. i, 0)[2] == "job" .. i)
    client:set("key" .. i, tostring(i):rep(5000))
    assert(client:get("key" .. i) == tostring(i):rep(5000))
  end)
end
repeat
until tonumber(control:get "arrived") == count
for i = count, 1, -1 do
  control:rpush("queue" .. i, "job" .. i)
end
clients:wait()

assert(not gmp.timeout(0.005, control.blpop, control, "empty", 0))
assert(select(2, pcall(control.ping, control)):find "closed")
