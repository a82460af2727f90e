-- With BENCH_CERT and BENCH_KEY set, the stream is TLS.
local gmp = require "gmp"
local measure = require "measure"
local net = require "gmp.net"

local CHUNK_KIB = 64
local cert, key = os.getenv "BENCH_CERT", os.getenv "BENCH_KEY"

local function send(address, chunks)
  local conn <close> = assert(net.dial("tcp", address))
  assert(not cert or gmp.tls.client(conn, { host = "localhost", cafile = cert }))
  local chunk = ("x"):rep(CHUNK_KIB * 1024)
  for _ = 1, chunks do
    assert(conn:write(chunk))
  end
end

measure.time_each(1 << 21, function(kibibytes)
  local chunks = kibibytes // CHUNK_KIB
  local listener <close> = assert(net.listen("tcp", "127.0.0.1:0"))
  gmp.spawn(send, listener:addr(), chunks)
  local conn <close> = assert(listener:accept())
  assert(not cert or gmp.tls.server(conn, { cert = cert, key = key }))
  local total = 0
  repeat
    local data = conn:recv()
    total = total + (data and #data or 0)
  until not data
  assert(total == chunks * CHUNK_KIB * 1024)
end)
