local http = require "gmp.http"
local net = require "gmp.net"

local function answer(request)
  return 200, request.path
end

local variant = ...
local handler = variant == "router" and http.router { ["GET /:id"] = answer } or answer
local listener = assert(net.listen("tcp", "127.0.0.1:0"))
print(listener:addr())
io.flush()
http.serve(listener, handler, { pool = variant == "pool" and require("gmp").pool() or nil })
