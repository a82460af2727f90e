local net = require "gmp.net"

local HEADER = "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: 62\r\n\r\n"

local function respond(conn)
  repeat
    local head = conn:read_until "\r\n\r\n"
  until not (head and conn:write(HEADER, head))
end

local listener = assert(net.listen("tcp", "127.0.0.1:0"))
print(listener:addr())
io.flush()
net.serve(listener, respond, { pool = ... == "pool" and require("gmp").pool() or nil })
