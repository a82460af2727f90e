-- Reads into one buffer, as the Go program does, where gmp.lua makes a string of each piece.
local gmp = require "gmp"
local measure = require "measure"
local net = require "gmp.net"

local CHUNK_KIB = 64

local function send(address, chunks)
  local conn <close> = assert(net.dial("tcp", address))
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
  local buffer, total = gmp.buffer(256 * 1024), 0
  repeat
    local count = conn:read_into(buffer)
    total = total + (count or 0)
  until not count
  assert(total == chunks * CHUNK_KIB * 1024)
end)
