-- The goroutines of a server: one for each connection, and those that look after it. They do the
-- waiting, and bindings/http/server/ tells them each next step.
--
-- Invariants:
--   - All connections of a server read into one buffer. So the results of read_into go straight to
--     a C function, with no call of a Lua function and no loop between, where a slice could end.
--   - Likewise, output that C hands over during a handler goes straight to conn:write.
local checks = require "gmp.http.checks"
local gmp = require "gmp"
local native = require "gmp.http.native.server"
local request = require "gmp.http.request"
local wire = require "gmp.http.wire"

local READ <const> = 1
local WRITE <const> = 2
local SEND <const> = 3
local HANDLE <const> = 4
local STREAM <const> = 5

--- Seconds between the supervisor's looks. A handler is watched from its second look on.
local TICK <const> = 0.03

--- The same while it has only sessions that were taken over.
local SWEEP <const> = 1

--- Seconds for a connection's last write, and then for the client to stop sending.
local FAREWELL <const> = 1

--- It looks before it waits, since one that has been canceled may yet look once more.
---@param server gmp.http.Server
---@param bell gmp.Chan
---@param draining gmp.Chan
local function supervise(server, bell, draining)
  repeat
    local is_busy, must_sweep = native.look(server)
    local timer = (is_busy or must_sweep) and gmp.real.after(is_busy and TICK or SWEEP) or nil
  until gmp.select { draining, is_busy and timer or bell, not is_busy and timer or nil } == 1
  native.drain(server)
  while true do -- The pause lets a request that has arrived be read.
    gmp.real.sleep(TICK)
    native.look(server)
    native.close_idle(server)
  end
end

---@param session gmp.http.Session
---@param conn gmp.Conn
---@param scratch gmp.Buffer
local function watch(session, conn, scratch)
  repeat
    local goes_on = native.watched(session, conn:read_into(scratch))
  until not goes_on
end

---@param session gmp.http.Session
---@param conn gmp.Conn
local function flush(session, conn)
  local output = native.flush(session)
  if output and not conn:write(output) then
    wire.lose(session, conn)
  end
end

--- A socket that closes while input arrives resets the connection, and a client that is still
--- writing would then never read why.
---@param conn gmp.Conn
local function discard_input(conn)
  repeat
    local more = conn:recv()
  until not more
end

---@param conn gmp.Conn
---@param last_words string
---@param is_sending boolean
local function part(conn, last_words, is_sending)
  conn:settimeout(FAREWELL)
  if conn:write(last_words) and is_sending and conn:shutdown() then
    gmp.real.timeout(FAREWELL, discard_input, conn)
  end
end

--- A handler's error passes through here on its way to net.serve, which reports it.
---@param session gmp.http.Session
---@param err any
local function close(session, err)
  local conn, last, is_sending, close_successor, successor =
    native.finish(session, err ~= nil and not gmp.canceled(err))
  if conn and (last ~= "" or is_sending) then
    gmp.shield(part, conn, last, is_sending)
  elseif close_successor then
    gmp.shield(close_successor, successor, err)
  end
end

native.define({
  go = gmp.go,
  task = gmp.task,
  supervise = supervise,
  watch = watch,
  flush = flush,
  close = close,
  thaw = checks.thaw,
  pairs = request.pairs,
}, request.members)

--- This heap's part of each server, by its settings.
---@type table<gmp.http.Settings, gmp.http.Server>
local servers = setmetatable({}, { __mode = "k" })

---@param settings gmp.http.Settings
---@return gmp.http.Server
local function server_for(settings)
  servers[settings] = servers[settings] or native.new(gmp.thaw(settings.limits))
  return servers[settings]
end

---@param handler function
---@param args table
---@return function
local function bind(handler, args)
  local count = rawget(args, "n") or #args
  return function(each)
    return handler(each, table.unpack(args, 1, count))
  end
end

local received, written, reply = native.received, native.written, native.reply

--- The handler for net.serve.
---@param conn gmp.Conn
---@param handler gmp.http.Handler
---@param settings gmp.http.Settings
---@param args? table
return function(conn, handler, settings, args)
  local session <close>, scratch = native.open(server_for(settings), conn)
  if settings.tls and not require("gmp.tls").server(conn, settings.tls) then
    return
  end
  handler = args and bind(handler, args) or handler
  local read_into, write = conn.read_into, conn.write
  local step, value, body = READ, nil, nil ---@type integer, any, any
  while true do
    if step == HANDLE then
      step, value, body = reply(session, value, handler(value))
    elseif step == WRITE then
      step, value, body = written(session, write(conn, value))
    elseif step == READ then
      step, value, body = received(session, read_into(conn, scratch))
    elseif step == SEND then
      step, value, body =
        written(session, wire.finish(conn, value, body, "", write(conn, value, body)))
    elseif step == STREAM then
      wire.stream(session, conn, value)
      step, value, body = native.streamed(session)
    else
      return
    end
  end
end
