-- What gmp knows of each socket of LuaSocket or LuaSec, and how a goroutine waits for one.
--
-- Invariants:
--   - A socket that has a record has a real timeout of zero. The record has the script's.
--   - Its watcher is dropped before its descriptor is closed or given away.
local gmp = require "gmp"
local native = require "gmp.socket.native"

local record = {}

---@class gmp.socket.Record
---@field socket any
---@field b number The timeout of mode "b", and
---@field t number that of mode "t". Negative for none.
---@field mutexes table<"r"|"w", gmp.Mutex>
---@field closings integer How often it has been closed.
---@field watcher? any
---@field is_abandoned? boolean
---@field idle_at? integer The heap's count of switches when a poll last found the socket not ready.
---@field is_dialed? boolean
---@field writer? integer If dialed: the goroutine that last sent, and
---@field scope? integer the scope in which it did.
---@field has_unread_reply? boolean
local Record = {}
Record.__index = Record

--- By socket. Before gmp.socket.install, an entry has only timeouts.
---@type table<any, gmp.socket.Record>
local records = native.records()

--- Whether each descriptor that a socket has given away, as to LuaSec, was a dialed one.
---@type table<number, boolean?>
local was_dialed = {}

---@param socket any
---@return gmp.socket.Record?
function record.find(socket)
  local found = records[socket]
  return found and found.socket and found
end

---@param socket any
---@return gmp.socket.Record
function record.of(socket)
  local found = record.find(socket)
  if found then
    return found
  elseif not native.is_socket(socket) then
    error(("bad argument #1 (socket expected, got %s)"):format(type(socket)), 0)
  end
  local earlier = records[socket] or {}
  local block, total = earlier.b or -1, earlier.t or -1
  if socket.gettimeout then
    block, total = socket:gettimeout()
  end
  local mutexes = { r = gmp.mutex(), w = gmp.mutex() }
  local self = setmetatable({ socket = socket, t = total, mutexes = mutexes, closings = 0 }, Record)
  self.is_dialed = socket.dohandshake and was_dialed[socket:getfd()]
  records[socket] = self
  socket:settimeout(block)
  return self
end

--- Whether the script has asked for calls that never wait.
---@return boolean
function Record:is_polling()
  return self.b == 0 or self.t == 0
end

--- The end of a call that begins now. In LuaSocket's source, unlike its manual, "b" limits the
--- whole call too, unless "t" is set.
---@return number
function Record:deadline()
  local total = self.t < 0 and self.b or self.t
  return total < 0 and math.huge or native.real_time() + total
end

--- The socket is about to get another descriptor.
function Record:release_descriptor()
  self:unwatch()
  was_dialed[self.socket:getfd()] = self.is_dialed
end

--- Wakes whoever waits for the socket.
function Record:unwatch()
  native.unwatch(self.watcher)
  self.watcher = nil
end

--- Waits until the socket is ready, or until it has had a change, such as a new descriptor.
---@param mode "r"|"w"
---@param timeout number
---@return true? ready
---@return string? reason
---@return integer? errno
function Record:watch(mode, timeout)
  local socket = self.socket
  if socket:getfd() < 0 then
    return nil, "closed"
  end
  self.watcher = self.watcher or native.watch(socket:getfd())
  local ready, reason, errno = self.watcher:wait(mode, timeout)
  if socket:getfd() < 0 then
    return nil, "closed"
  end
  return ready or reason == "closed" or nil, reason, errno
end

--- A call has been cut short, so the reply to it may be the next thing to arrive. A listener has no
--- such thing, and stays open.
function Record:abandon()
  if not (self.socket.class or ""):find("{server}", 1, true) then
    self.is_abandoned = true
    self.socket:close()
  end
end

--- Each call holds the record in a to-be-closed variable, so a cancellation closes the socket.
function Record:__close(err)
  if gmp.canceled(err) then
    self:abandon()
  end
end

--- `watch`, within the script's timeouts.
---@param mode "r"|"w"
---@param deadline number
---@return true? ready
---@return string? reason
function Record:wait(mode, deadline)
  if self:is_polling() then
    self.idle_at = native.switches()
    return nil, "timeout"
  end
  local timeout = self.b < 0 and math.huge or self.b
  if deadline < math.huge then
    timeout = math.min(timeout, deadline - native.real_time())
  end
  local ok, ready, reason = pcall(self.watch, self, mode, timeout)
  if not ok then
    self:abandon()
    error(ready, 0)
  end
  return ready, reason
end

--- A goroutine whose peer keeps up with it never waits, and would starve its siblings. So would one
--- that polls again and again. This comes before a call, so that a cancellation drops no result.
---@param idle_at? integer
function record.yield_if_due(idle_at)
  if native.should_yield() or idle_at == native.switches() and native.may_wait() then
    gmp.yield()
  end
end

return record
