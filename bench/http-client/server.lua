-- What the clients talk to. It answers with a header of the request, so that they can check.
local http = require "gmp.http"
local net = require "gmp.net"

local HEADERS = { ["Content-Type"] = "text/plain", ["Cache-Control"] = "no-store" }

local listener = assert(net.listen("tcp", "127.0.0.1:0"))
print("listening on " .. listener:addr())
io.flush()
http.serve(listener, function(request)
  return 200, request.headers["x-request-id"], HEADERS
end)
