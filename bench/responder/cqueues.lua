local cqueues = require "cqueues"
local socket = require "cqueues.socket"

local HEADER = "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: 62\r\n\r\n"

local function return_error(_, _, why)
  return why
end

local function respond(conn)
  conn:setmode("b", "bn")
  conn:onerror(return_error)
  local buffer = ""
  repeat
    local first, last = buffer:find("\r\n\r\n", 1, true)
    if first then
      conn:write(HEADER .. buffer:sub(1, first - 1))
      buffer = buffer:sub(last + 1)
    else
      local data = conn:read(-1024)
      buffer = data and buffer .. data
    end
  until not buffer
  conn:close()
end

local loop = cqueues.new()
local server = socket.listen { host = "127.0.0.1", port = 0, nodelay = true }
assert(server:listen())
print("127.0.0.1:" .. select(3, server:localname()))
io.flush()
loop:wrap(function()
  for conn in server:clients() do
    loop:wrap(respond, conn)
  end
end)
assert(loop:loop())
