-- luasocket_http.lua COUNT [CERT KEY]: COUNT requests at a time through socket.http, or through
-- ssl.https. The server is in the same heap, and answers nobody until all have asked.
local gmp = require "gmp"
local socket = require "socket"
gmp.socket.install()

local count, cert, key = tonumber((...)), select(2, ...)
local server, arrived = assert(socket.bind("127.0.0.1", 0, count)), gmp.waitgroup()
local context = cert
  and assert(require("ssl").newcontext {
    mode = "server",
    protocol = "any",
    certificate = cert,
    key = key,
  })
arrived:add(count)
local function answer(peer)
  if context then
    peer = assert(require("ssl").wrap(peer, context))
    assert(peer:dohandshake())
  end
  local body = assert(peer:receive()):match "/(%d+)":rep(3000)
  repeat
  until assert(peer:receive()) == ""
  arrived:done()
  arrived:wait()
  assert(peer:send("HTTP/1.1 200 OK\r\n\r\n" .. body))
  peer:close()
end
gmp.go(function()
  while true do
    gmp.go(answer, assert(server:accept()))
  end
end)
local library, clients = require(cert and "ssl.https" or "socket.http"), gmp.group()
local url = (cert and "https" or "http") .. "://localhost:" .. select(2, server:getsockname())
for i = 1, count do
  clients:go(function()
    local body, code = library.request(url .. "/" .. i)
    assert(code == 200 and body == tostring(i):rep(3000), code)
  end)
end
clients:wait()
