-- What the functions of LuaSocket and LuaSec do after gmp.socket.install. Each adapter gets the
-- real function and its arguments. It calls that with a timeout of zero, and does the waiting.
local gmp = require "gmp"
local connecting = require "gmp.socket.connecting"
local native = require "gmp.socket.native"
local record = require "gmp.socket.record"

local adapters = {
  connect = connecting.connect,
  connect_tcp = connecting.connect_tcp,
  connect_unix = connecting.connect_unix,
  set_address = connecting.set_address,
  select = require "gmp.socket.select",
}

function adapters.settimeout(settimeout, socket, seconds, mode)
  local self = record.of(socket)
  local result = settimeout(socket, seconds, mode)
  settimeout(socket, 0)
  self[(mode or "b"):sub(1, 1) == "b" and "b" or "t"] = (tonumber(seconds) or -1) + 0.0
  return result
end

function adapters.gettimeout(gettimeout, socket)
  local self = record.find(socket)
  if self then
    return self.b, self.t
  end
  return gettimeout(socket)
end

function adapters.setfd(setfd, socket, fd)
  record.of(socket):release_descriptor()
  return setfd(socket, fd)
end

function adapters.close(close, socket)
  local self = record.find(socket)
  if self then
    self:unwatch()
    self.closings = self.closings + 1
  end
  return close(socket)
end

--- LuaSec waits for room to send its closing alert. So does this, unless the stream was cut short.
function adapters.close_tls(close, socket)
  local self = record.of(socket)
  local is_whole = not self.is_abandoned and socket:getfd() >= 0 and socket:want() ~= "write"
  if is_whole and not self:is_polling() and native.may_wait() then
    self:wait("w", self:deadline())
  end
  native.never_block(socket:getfd())
  return adapters.close(close, socket)
end

--- What a call is waiting for when it gives each reason, by the direction of the call.
local blocked_on = {
  r = { timeout = "r", wantread = "r", wantwrite = "w" },
  w = { timeout = "w", wantread = "r", wantwrite = "w" },
}

--- Waits if `reason` says that the call would have. Otherwise gives the reason for its result.
---@param self gmp.socket.Record
---@param direction "r"|"w"
---@param deadline number
---@param reason? string
---@return boolean should_retry
---@return string? reason
local function await(self, direction, deadline, reason)
  local mode = blocked_on[direction][reason]
  if not mode then
    return false, reason
  end
  local ready, why = self:wait(mode, deadline)
  return ready == true, why == "timeout" and reason or why
end

--- Makes an adapter that runs `body` with the direction's mutex, and closes the socket if canceled.
--- A poll does not wait for the mutex.
---@param direction "r"|"w"
---@param body fun(self: gmp.socket.Record, deadline: number, original: function, ...: any): ...
---@return function
local function serialized(direction, body)
  return function(original, socket, ...)
    local self = record.of(socket)
    local deadline = self:deadline()
    local _ <close> = self
    local _ <close> = not self:is_polling() and self.mutexes[direction]:lock()
    record.yield_if_due(self.idle_at)
    return body(self, deadline, original, ...)
  end
end

--- An adapter for a call that is whole or does nothing.
---@param direction "r"|"w"
---@return function
local function repeated(direction)
  return serialized(direction, function(self, deadline, original, ...)
    while true do
      local results = table.pack(original(self.socket, ...))
      if results[1] then
        return table.unpack(results, 1, results.n)
      end
      local again, reason = await(self, direction, deadline, results[2])
      if not again then
        return results[1], reason
      end
    end
  end)
end

adapters.accept = repeated "r"
adapters.receive_datagram = repeated "r"
adapters.send_datagram = repeated "w"

local shake_hands = repeated "r"

--- LuaSec crashes if the connection has been closed, which cancellation may now do.
function adapters.dohandshake(dohandshake, socket)
  return shake_hands(function()
    if socket:getfd() < 0 then
      return false, "closed"
    end
    native.never_block(socket:getfd())
    return dohandshake(socket)
  end, socket)
end

--- A LuaSocket that was built for debugging adds the time that a send or a receive took.
---@param started? number
local function finish(started, result, reason, partial)
  if started then
    return result, reason, partial, native.real_time() - started
  end
  return result, reason, partial
end

adapters.send = serialized("w", function(self, deadline, send, data, first, last)
  if self.has_unread_reply then
    return nil, native.UNREAD_REPLY, (send(self.socket, data, first, 0))
  end
  local started
  if self.is_dialed then
    self.writer, self.scope = gmp.id(), native.scope()
  end
  while true do
    local done, why, sent, took = send(self.socket, data, first, last)
    started = started or took and native.real_time() - took
    local again, reason = await(self, "w", deadline, why)
    if not again then
      return finish(started, done, reason, sent)
    end
    first = sent + 1
  end
end)

--- Goes on with a receive whose first attempt failed. The pieces are joined once, at the end.
---@return string? reason
---@return string received
local function receive_rest(self, deadline, receive, pattern, why, partial)
  local pieces, size = { partial }, #partial
  local count = tonumber(pattern)
  local again, reason = await(self, "r", deadline, why)
  while again do
    local data
    data, why, partial = receive(self.socket, count and count - size or pattern)
    pieces[#pieces + 1] = data or partial
    size = size + #pieces[#pieces]
    -- To "*a", the peer's close is success once anything has come.
    if data or why == "closed" and not count and (pattern or ""):find "^%*?a" and size > 0 then
      return nil, table.concat(pieces)
    end
    again, reason = await(self, "r", deadline, why)
  end
  return reason, table.concat(pieces)
end

--- LuaSocket would copy the prefix at each attempt. Here it is copied only if something has come.
adapters.receive = serialized("r", function(self, deadline, receive, pattern, prefix)
  prefix = type(prefix) == "number" and tostring(prefix) or prefix == nil and "" or prefix
  local count = prefix ~= "" and tonumber(pattern)
  if type(prefix) ~= "string" or count and count < #prefix + 1 then
    return receive(self.socket, pattern, prefix) -- It is refused, or is the whole result.
  end
  pattern = count and count - #prefix or pattern
  local data, reason, partial, took = receive(self.socket, pattern)
  local started = took and native.real_time() - took
  if not data then
    reason, data = receive_rest(self, deadline, receive, pattern, reason, partial)
  end
  if self.has_unread_reply and (data ~= "" or not reason and tonumber(pattern) ~= 0) then
    self.has_unread_reply = false
  end
  if reason then
    return finish(started, nil, reason, prefix .. data)
  end
  return finish(started, prefix .. data)
end)

function adapters.sleep(sleep, seconds)
  local number = tonumber(seconds)
  if not number then
    return sleep(seconds)
  end
  gmp.sleep(number)
end

function adapters.getaddrinfo(getaddrinfo, host)
  if not connecting.is_name(host) then
    return getaddrinfo(host)
  end
  return native.addresses(host)
end

function adapters.tohostname(_, host)
  local names, aliases, addresses = native.host_entry(host)
  if not names then
    return nil, aliases
  end
  return names[1], { name = names[1], alias = aliases, ip = addresses }
end

function adapters.toip(_, host)
  local name, entry = adapters.tohostname(nil, host)
  return name and entry.ip[1], entry
end

function adapters.getnameinfo(getnameinfo, host, service)
  if not connecting.is_name(host) then
    return getnameinfo(host, service)
  end
  local names, reason = native.names(host)
  if not names then
    return nil, reason
  elseif service == nil then
    return names
  end
  local found, name = getnameinfo(nil, service)
  return found and names, name
end

return adapters
