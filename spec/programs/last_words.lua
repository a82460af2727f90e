-- Writes more than its peer has room for, closes, says so, and ends at once.
local gmp = require "gmp"

local address, ending, cafile = ...
local conn = assert(gmp.net.dial("tcp", address, { send_buffer = 200000 }))
if cafile then
  assert(gmp.tls.client(conn, { host = "localhost", cafile = cafile }))
end
assert(conn:write(("x"):rep(100000)))
if ending ~= "leave open" then
  conn:close()
end
print "written"
io.flush()
if ending == "os.exit" then
  os.exit(0)
end
