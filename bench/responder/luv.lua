local uv = require "luv"

local HEADER = "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: 62\r\n\r\n"

local function respond(client)
  local buffer = ""
  client:read_start(function(_, data)
    if not data then
      return client:close()
    end
    buffer = buffer == "" and data or buffer .. data
    while buffer ~= "" do
      local first, last = buffer:find("\r\n\r\n", 1, true)
      if not first then
        break
      end
      client:try_write(HEADER .. buffer:sub(1, first - 1))
      buffer = buffer:sub(last + 1)
    end
  end)
end

local server = uv.new_tcp()
assert(server:bind("127.0.0.1", 0))
server:listen(4096, function()
  local client = uv.new_tcp()
  server:accept(client)
  client:nodelay(true)
  respond(client)
end)
print("127.0.0.1:" .. server:getsockname().port)
io.flush()
uv.run()
