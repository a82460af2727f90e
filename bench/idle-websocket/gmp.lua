-- An echo server. A plain request is answered with its resident bytes.
local http = require "gmp.http"
local measure = require "measure"
local net = require "gmp.net"
local websocket = require "gmp.websocket"

local listener = assert(net.listen("tcp", "127.0.0.1:0"))
print("listening on " .. listener:addr())
io.flush()
http.serve(
  listener,
  http.router {
    ["GET /resident"] = function()
      return 200, tostring(measure.resident())
    end,
    ["GET /echo"] = function(request)
      local ws = assert(websocket.accept(request))
      repeat
        local message, kind = ws:recv()
      until not (message and ws:send(message, kind))
    end,
  }
)
