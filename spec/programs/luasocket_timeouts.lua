-- Many short timeouts hit a loop that reads numbered lines from LuaSocket. A canceled receive
-- closes its socket, and the client then asks again. On an open socket no line may go missing.
local gmp = require "gmp"
local socket = require "socket"
gmp.socket.install()

local LINES, TIMEOUTS = 20000, 100
local listener = assert(gmp.net.listen("tcp", "127.0.0.1:0"))

gmp.go(gmp.net.serve, listener, function(conn)
  local first, lines = tonumber((conn:read())), {}
  repeat
    for i = 1, 1000 do
      lines[i] = first + i - 1 .. "\n"
    end
    first = first + 1000
  until not conn:write(table.concat(lines))
end)

local client
local expected = 1

local function read_lines()
  while true do
    local line = assert(client:receive())
    assert(tonumber(line) == expected, ("line %s came in place of %d"):format(line, expected))
    expected = expected + 1
  end
end

local timeouts = 0
while expected <= LINES or timeouts < TIMEOUTS do
  if not client or client:getfd() < 0 then
    client = assert(socket.connect(listener:addr():match "(.*):(.*)"))
    assert(client:send(expected .. "\n"))
    socket.select { client }
  end
  assert(not gmp.timeout(math.random() * 0.003, read_lines))
  timeouts = timeouts + 1
end
