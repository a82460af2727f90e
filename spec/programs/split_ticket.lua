-- A TLS client whose read times out between the two records of a session ticket. OpenSSL then
-- writes nothing until it has the rest. The argument says what the client does next.
local certificates = require "spec.support.certificates"
local gmp = require "gmp"
local net = require "gmp.net"
local sockets = require "spec.support.sockets"
local tls = require "gmp.tls"

-- The client's certificate makes the ticket too long for one record.
local command = "openssl s_server -rev -naccept 1 -accept 127.0.0.1:0 -max_send_frag 512"
  .. " -num_tickets 1 -Verify 1"
local argv, identity = require("pl.stringx").split(command), certificates.get "server"
argv:extend { "-cert", identity.cert, "-key", identity.key, "-CAfile", certificates.get("ca").cert }
local server <close> = assert(gmp.process.start(argv))
local address
repeat
  address = assert(server.stdout:read()):match "^ACCEPT (.*)"
until address

local conn, near = sockets.pair()
local far = assert(net.dial("tcp", address))

local function read_record(from)
  local head = from:read(5)
  return head and head .. assert(from:read((string.unpack(">I2", head, 4))))
end

local function relay(from, to)
  for record in read_record, from do
    assert(to:write(record))
  end
end

-- The ticket comes only after the client's last flight, so that is held until nothing else relays.
local downstream = gmp.task(relay, far, near)
gmp.go(function()
  assert(far:write(read_record(near)))
end)
assert(tls.client(conn, certificates.trusting(certificates.get "client")))
downstream:close()
local upstream = gmp.task(relay, near, far)
assert(near:write(read_record(far)) and net.wait(conn:fd(), "r"))
conn:settimeout(0)
assert(select(2, conn:read()) == "timeout")

local function send_the_rest()
  gmp.go(relay, far, near)
end

local cases = {}

function cases.write()
  conn:settimeout(0.005)
  local ok, reason, count = conn:write "stressed\n"
  assert(not ok and reason == "timeout" and count == 0)
  conn:settimeout(nil)
  local writer = sockets.begin(conn.write, conn, "stressed\n")
  send_the_rest()
  assert(writer:wait() and conn:read() == "desserts")
end

-- The reader takes the rest before the poller has seen it, so no event tells the writer.
function cases.both()
  conn:settimeout(nil)
  local writer = sockets.begin(conn.write, conn, "stressed\n")
  assert(near:write(read_record(far)))
  send_the_rest()
  assert(conn:read() == "desserts" and writer:wait())
end

function cases.close()
  upstream:close()
  conn:close()
  assert(near:write(read_record(far)))
  assert(read_record(near), "the stream has no proper end")
  assert(select(2, near:recv()) == "eof")
end

cases[...]()
