-- A chat server with rooms, on all cores. Start it, and open http://127.0.0.1:7080/ in a browser,
-- or connect with `nc 127.0.0.1 7000`:
--
--     lua5.4 examples/chat.lua [ADDRESS [PAGE_ADDRESS]]
--
-- Each room is a topic, and each client a few goroutines in a pool. A client that stops reading is
-- evicted. On SIGTERM or Ctrl-C the server delivers what it owes, and then exits.
local gmp = require "gmp"
local http = require "gmp.http"
local net = require "gmp.net"
local signal = require "gmp.signal"
local websocket = require "gmp.websocket"

local HELP = "* /join ROOM, /name NAME and /quit are commands; any other line goes to your room"
local LONGEST_LINE = 4096
local BACKLOG = 256 -- Lines that a client may fall behind before its room waits for it,
local PATIENCE = "2s" -- and how long one of them may take.
local DRAIN_TIME = "5s"

local rooms = gmp.store() -- By name: { topic =, size = }. A room lasts while it has members.

---@param name string
---@param change integer
---@return gmp.Topic
local function count_member(name, change)
  local topic
  rooms:update(name, function(room)
    room = room or { topic = gmp.topic(), size = 0 }
    topic, room.size = room.topic, room.size + change
    return room.size > 0 and room or nil
  end)
  return topic
end

--- Somebody at a terminal or in a browser.
---@class Client
---@field name string
---@field read fun(): string? The next line, until the connection ends.
---@field write fun(line: string): boolean?
---@field evict fun() Ends the connection at once.
---@field topic? gmp.Topic Its room's.
---@field room? string
---@field news? gmp.Chan Its subscription.
---@field writer? gmp.Task Which passes the news on.

---@param client Client
---@param line string
local function tell(client, line)
  local in_time, written = gmp.timeout(PATIENCE, client.write, line)
  if not (in_time and written) then
    client.evict()
  end
end

---@param client Client
---@param news gmp.Chan
local function deliver(client, news)
  for line in news:iter() do
    tell(client, line)
  end
end

---@param client Client
local function leave(client)
  if client.room then
    client.news:close() -- What it holds is still delivered.
    client.topic:publish(("* %s left"):format(client.name))
    count_member(client.room, -1)
    client.room = nil
    client.writer:wait()
  end
end

---@param client Client
---@param room string
local function join(client, room)
  leave(client)
  client.room, client.topic = room, count_member(room, 1)
  client.news = client.topic:subscribe { capacity = BACKLOG }
  client.writer = gmp.task(deliver, client, client.news)
  client.topic:publish(("* %s joined %s"):format(client.name, room))
end

--- Browsers take only UTF-8, and nobody is to control another's terminal.
---@param line string
---@return string
local function harmless(line)
  line = utf8.len(line) and line or line:gsub("[\128-\255]", "?")
  return (line:gsub("%c", " "):gsub("\xC2[\x80-\x9F]", " "))
end

--- Acts on the client's lines, until it quits or its connection fails.
---@param client Client
local function listen_to(client)
  local _ <close> = gmp.defer(leave, client)
  gmp.shield(join, client, "lobby") -- Canceled half-way, it would leave the room's count wrong.
  while true do
    local line = harmless(client.read() or "/quit")
    local command, word = line:match "^/(%a*) *(%S*)"
    command = command and command:lower()
    if not command then
      client.topic:publish(("<%s> %s"):format(client.name, line))
    elseif command == "quit" then
      return
    elseif command == "join" and word ~= "" then
      gmp.shield(join, client, word:lower())
    elseif command == "name" and word ~= "" then
      client.topic:publish(("* %s is now %s"):format(client.name, word))
      client.name = word
    else
      tell(client, HELP)
    end
  end
end

--- Returns whether it was the server that ended the visit.
---@param client Client
---@param draining gmp.Chan
---@return boolean
local function host(client, draining)
  local reader <close> = gmp.task(listen_to, client)
  if gmp.select { reader:done(), draining } == 1 then
    reader:wait()
    return false
  end
  reader:close()
  tell(client, "* the server is shutting down")
  return true
end

---@param conn gmp.Conn
local function serve_terminal(conn)
  conn:setlimit(LONGEST_LINE)
  host({
    name = conn:peer(),
    read = function()
      return (conn:read "l")
    end,
    write = function(line)
      return conn:write(line, "\n")
    end,
    evict = function()
      conn:close()
    end,
  }, conn:draining())
end

---@param request gmp.http.Request
local function serve_browser(request)
  local ws = websocket.accept(request, { max_message = LONGEST_LINE })
  local is_shutting_down = ws
    and host({
      name = request.peer,
      read = function()
        return (ws:recv())
      end,
      write = function(line)
        return ws:send(line)
      end,
      evict = function()
        gmp.timeout(0, ws.close, ws, 1008, "too slow") -- It would not answer.
      end,
    }, ws:draining())
  if is_shutting_down then
    ws:close(1001)
  end
end

local site = http.router {
  ["GET /chat"] = serve_browser,
  ["GET /*"] = http.files((arg[0]:gsub("[^/]*$", "chat", 1))),
}

local stop = signal.notify("INT", "TERM")
local terminals = assert(net.listen("tcp", arg[1] or "127.0.0.1:7000"))
local browsers = assert(net.listen("tcp", arg[2] or "127.0.0.1:7080"))
gmp.go(function()
  stop:recv()
  stop:stop() -- A second signal ends the process at once.
  terminals:close()
  browsers:close()
end)

print("listening on " .. terminals:addr())
print(("the page is at http://%s/"):format(browsers:addr()))
io.flush()
local options = { pool = gmp.pool(), drain = DRAIN_TIME }
local pages = gmp.task(http.serve, browsers, site, options)
assert(net.serve(terminals, serve_terminal, options))
assert(pages:wait())
print "drained"
