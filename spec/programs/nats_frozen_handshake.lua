-- nats_frozen_handshake.lua during|after SCHEME CERT KEY: a server is replaced by one that stops
-- answering during or after the TLS handshake, and then returns. The connection must return too.
local brokers = require "spec.support.brokers"
local gmp = require "gmp"
local tls = require "gmp.tls"

local moment, scheme, cert, key = ...
local broker <close> = brokers.start(brokers.TLS:format(cert, key))
local nc <close> = assert(gmp.nats.connect((broker.url:gsub("^nats", scheme))))
local sub = assert(nc:subscribe "news")

broker:stop()
local listener = assert(gmp.net.listen("tcp", "127.0.0.1:" .. broker.port))
local frozen = assert(listener:accept())
listener:close()
assert(frozen:write 'INFO {"server_id":"frozen","tls_required":true,"max_payload":1048576}\r\n')
if moment == "after" then
  frozen = assert(tls.server(frozen, { cert = cert, key = key }))
end
assert(frozen:read(1))
broker:start()

nc:publish("news", "back")
print(sub:recv().value)
frozen:close()
