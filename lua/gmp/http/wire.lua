-- Writing what may take long: a large body, or a stream.
--
-- Invariant: after a write that was cut short nothing more is written, so the client can tell.
local gmp = require "gmp"
local native = require "gmp.http.native.server"

local wire = {}

--- A write that has sent this much gets the whole of its timeout again.
local STRIDE <const> = 64 * 1024

---@param data string|gmp.Buffer
---@param count integer
---@return string|gmp.Buffer rest
---@return integer count_left
local function drop(data, count)
  if count >= #data then
    return "", count - #data
  end
  return (type(data) == "string" and string.sub or data.slice)(data --[[@as any]], count + 1), 0
end

--- Goes on with a conn:write of these three pieces, given its results.
---@param conn gmp.Conn
---@param before string|gmp.Buffer
---@param data string|gmp.Buffer
---@param after string|gmp.Buffer
---@param ok true?
---@param why? string
---@param count? integer
---@return true? ok
function wire.finish(conn, before, data, after, ok, why, count)
  while why == "timeout" and count and count >= STRIDE do
    before, count = drop(before, count)
    data, count = drop(data, count)
    after = drop(after, count)
    ok, why, count = conn:write(before, data, after)
  end
  return ok
end

--- Gives a connection up, and cancels its handler.
---@param session gmp.http.Session
---@param conn gmp.Conn
function wire.lose(session, conn)
  conn:close()
  native.lose(session)
end

--- For a call that cannot go on. It raises in a handler, which has been canceled by then.
---@return nil
---@return "closed"
function wire.fail()
  gmp.real.sleep(1e-9)
  return nil, "closed"
end

---@class gmp.http.Stream
---@field session gmp.http.Session
---@field conn gmp.Conn
---@field turn gmp.Mutex
---@field is_cut? boolean A write has begun, and has not succeeded.
---@field has_ended? boolean
local Stream = {}
Stream.__index = Stream

function Stream:__close()
  self.has_ended = true
  if self.is_cut then
    wire.lose(self.session, self.conn)
  end
end

---@param data string|gmp.Buffer
---@return true? ok
---@return string? reason
function Stream:write(data)
  local _ <close> = self.turn:lock()
  local conn = self.conn
  if self.has_ended then
    return nil, "closed"
  elseif not self.is_cut then
    local before, after = native.frame(self.session, #data)
    self.is_cut = true
    if before and wire.finish(conn, before, data, after, conn:write(before, data, after)) then
      self.is_cut = false
      return true
    end
  end
  wire.lose(self.session, conn)
  return wire.fail()
end

---@param ... any
---@return string|gmp.Buffer
local function join(...)
  local pieces = table.pack(...)
  for i = 1, pieces.n do
    local piece = pieces[i]
    if getmetatable(piece) == "gmp.buffer" then
      if pieces.n == 1 then
        return piece
      end
      pieces[i] = piece:string()
    elseif type(piece) ~= "string" and type(piece) ~= "number" then
      error(("bad argument #%d to 'write' (string expected, got %s)"):format(i, type(piece)), 3)
    end
  end
  return table.concat(pieces)
end

--- Calls a handler's `function(write)`.
---@param session gmp.http.Session
---@param conn gmp.Conn
---@param produce fun(write: gmp.http.Write)
function wire.stream(session, conn, produce)
  local stream <close> =
    setmetatable({ session = session, conn = conn, turn = gmp.mutex() }, Stream)
  produce(function(...)
    local is_plain = type((...)) == "string" and select("#", ...) == 1
    return stream:write(is_plain and (...) or join(...))
  end)
end

return wire
