-- A chat server with rooms, on all cores. Start it, and connect with `nc 127.0.0.1 7000`:
--
--     lua5.4 examples/chat.lua [ADDRESS]
--
-- Clients and rooms are goroutines in a pool, and share nothing but channels. A client that stops
-- reading is evicted. On SIGTERM or Ctrl-C the server delivers what it owes, and then exits.
local gmp = require "gmp"
local net = require "gmp.net"
local signal = require "gmp.signal"

local HELP = "* /join ROOM, /name NAME and /quit are commands; any other line goes to your room\n"
local LONGEST_LINE = 4096
local BACKLOG = 256 -- Lines that a client may fall behind,
local PATIENCE = "500ms" -- and how long its room then waits for it.
local DRAIN_TIME = "5s"

--- Passes each event's text to the members of one room, until the lobby closes `events`.
---@param events gmp.Chan
local function run_room(events)
  local members = {} ---@type table<gmp.Chan, gmp.Conn>
  for event in events:iter() do
    if event.outbox then
      members[event.outbox] = event.conn -- Without a connection, the member is leaving.
    end
    for outbox, conn in pairs(members) do
      if not outbox:trysend(event.text, PATIENCE) then
        members[outbox] = nil
        conn:close() -- Wakes the client's goroutines, whichever heap they are in.
      end
    end
  end
end

--- Opens a room for its first member, and closes it after its last.
---@param requests gmp.Chan
---@param pool gmp.Pool
local function run_lobby(requests, pool)
  local rooms = {}
  for request in requests:iter() do
    local room = rooms[request.room]
    if not room then
      room = { events = gmp.chan(), size = 0 }
      rooms[request.room] = room
      pool:go(run_room, room.events)
    end
    room.size = room.size + (request.reply and 1 or -1)
    if request.reply then
      request.reply:send(room.events)
    elseif room.size == 0 then
      rooms[request.room] = nil
      room.events:close()
    end
  end
end

---@class Client
---@field conn gmp.Conn
---@field outbox gmp.Chan Lines on their way to it.
---@field lobby gmp.Chan
---@field name string
---@field room? string
---@field events? gmp.Chan Its room's.

---@param client Client
local function leave(client)
  if client.room then
    client.events:send { outbox = client.outbox, text = ("* %s left\n"):format(client.name) }
    client.lobby:send { room = client.room }
    client.room = nil
  end
end

---@param client Client
---@param room string
local function join(client, room)
  leave(client)
  local reply = gmp.chan(1)
  client.lobby:send { room = room, reply = reply }
  client.room, client.events = room, reply:recv()
  local text = ("* %s joined %s\n"):format(client.name, room)
  client.events:send { outbox = client.outbox, conn = client.conn, text = text }
end

--- Acts on the client's lines, until it quits or its connection fails.
---@param client Client
local function listen_to(client)
  local _ <close> = gmp.defer(leave, client)
  gmp.shield(join, client, "lobby") -- Canceled half-way, it would leave the lobby's count wrong.
  while true do
    local line = client.conn:read "l"
    line = line and line:gsub("%c", " "):gsub("\xC2[\x80-\x9F]", " ") -- No control of terminals.
    local command, word = (line or "/quit"):match "^/(%a*) *(%S*)"
    command = command and command:lower()
    if not command then
      client.events:send { text = ("<%s> %s\n"):format(client.name, line) }
    elseif command == "quit" then
      return
    elseif command == "join" and word ~= "" then
      gmp.shield(join, client, word:lower())
    elseif command == "name" and word ~= "" then
      client.events:send { text = ("* %s is now %s\n"):format(client.name, word) }
      client.name = word
    else
      client.outbox:send(HELP)
    end
  end
end

---@param conn gmp.Conn
---@param outbox gmp.Chan
local function deliver(conn, outbox)
  for line in outbox:iter() do
    if not conn:write(line) then
      conn:close()
    end
  end
end

---@param conn gmp.Conn
---@param lobby gmp.Chan
local function serve_client(conn, lobby)
  conn:setlimit(LONGEST_LINE)
  local outbox = gmp.chan(BACKLOG)
  local client = { conn = conn, outbox = outbox, lobby = lobby, name = conn:peer() }
  local writer <close> = gmp.task(deliver, conn, outbox)
  local reader <close> = gmp.task(listen_to, client)
  if gmp.select { reader:done(), conn:draining() } == 2 then
    reader:close()
    outbox:send "* the server is shutting down\n"
  end
  outbox:close()
  gmp.timeout(DRAIN_TIME, function()
    writer:wait()
    conn:shutdown()
    while conn:recv() do -- Closing with input unread would discard our last lines.
    end
  end)
end

local stop = signal.notify("INT", "TERM")
local listener = assert(net.listen("tcp", arg[1] or "127.0.0.1:7000"))
local pool, lobby = gmp.pool(), gmp.chan()
gmp.go(run_lobby, lobby, pool)
gmp.go(function()
  stop:recv()
  stop:stop() -- A second signal ends the process at once.
  listener:close()
end)

print("listening on " .. listener:addr())
io.flush()
assert(net.serve(listener, serve_client, { pool = pool, args = { lobby } }))
print "drained"
