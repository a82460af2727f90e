-- Visitors to examples/chat.lua, most of whom leave badly.
local gmp = require "gmp"
local net = require "gmp.net"
local websocket = require "gmp.websocket"

local clients = {}

local function await_line(conn, text)
  repeat
    local line = assert(conn:read "l")
  until line:find(text, 1, true)
end

local function talk(conn, name, room)
  assert(conn:write(("/name %s\n/join %s\n"):format(name, room)))
  await_line(conn, ("%s joined %s"):format(name, room))
  for number = 1, math.random(5) do
    assert(conn:write(("message %d\n"):format(number)))
    await_line(conn, ("<%s> message %d"):format(name, number))
  end
end

local departures = {
  function(conn) -- Says goodbye.
    assert(conn:write "/quit\n")
    assert(conn:read "a")
  end,
  function(conn) -- Vanishes in mid-line.
    assert(conn:write "half a l")
  end,
  function(conn) -- Vanishes with input unread, which resets the connection.
    assert(conn:write "goodbye\n")
    gmp.sleep(0.02)
  end,
  function(conn) -- Sends too long a line.
    conn:write(("x"):rep(10000))
    conn:read "a"
  end,
  function(conn) -- Is canceled while it listens.
    gmp.timeout(math.random() / 4, conn.read, conn, "a")
  end,
}

-- Alone in a room, it talks and never reads, until the server evicts it.
local function go_deaf(conn, name)
  talk(conn, name, name)
  local line = ("x"):rep(4000) .. "\n"
  local written, why
  repeat
    written, why = conn:write(line)
  until not written
  assert(why ~= "timeout", "a client that does not read was not evicted")
end

--- One visit. Raises if the server fails to answer.
---@param address string
---@param number integer
function clients.visit(address, number)
  local conn <close> = assert(net.dial("tcp", address))
  conn:settimeout(60)
  if number % 1000 == 0 then
    go_deaf(conn, "deaf" .. number)
  elseif math.random(8) > 1 then -- The others vanish before a word.
    talk(conn, "guest" .. number, "room" .. number // 100 + math.random(3))
    departures[math.random(#departures)](conn)
  end
end

--- The same over a WebSocket. Half of these leave without the closing handshake.
---@param page string
---@param number integer
function clients.browse(page, number)
  local ws = assert(websocket.dial(page .. "chat"))
  local text = "message " .. number
  assert(ws:send("/join room" .. number // 100) and ws:send(text))
  repeat
    local line = assert(ws:recv(60))
  until line:find(text, 1, true)
  gmp.timeout(math.random(2) == 1 and 0 or 60, ws.close, ws)
end

return clients
