-- The adapters that take an address. Names are resolved off the heap, so LuaSocket sees numbers.
local gmp = require "gmp"
local native = require "gmp.socket.native"
local record = require "gmp.socket.record"

local connecting = {}

local RETRY_PAUSE = 0.005

local LUASOCKET_WORDS = {
  ["Connection refused"] = "connection refused",
  ["Connection reset by peer"] = "closed",
  ["Connection timed out"] = "timeout",
  ["Operation timed out"] = "timeout",
  ["Permission denied"] = "permission denied",
}

--- Whether LuaSocket would ask the resolver about `host`. Anything else is left to it.
---@param host any
---@return boolean
function connecting.is_name(host)
  return type(host) == "string" and host ~= "" and host ~= "*"
end

--- The addresses of `host` that suit the socket; all of them if none does, for LuaSocket to refuse.
---@param self gmp.socket.Record
---@param host string
---@return { addr: string, family: string }[]? addresses
---@return string? reason
local function resolve(self, host)
  local closings = self.closings
  local addresses, reason = native.addresses(host)
  if self.closings ~= closings then
    return nil, "closed"
  elseif not addresses or self.socket:getfd() < 0 then
    return addresses, reason
  end
  local family = self.socket:getfamily() == "inet6" and "inet6" or "inet"
  local suitable = {}
  for _, address in ipairs(addresses) do
    suitable[#suitable + 1] = address.family == family and address or nil
  end
  return suitable[1] and suitable or addresses
end

--- Calls `attempt` with each address until one succeeds, or the socket is closed.
---@param socket any
---@param host string
---@param attempt fun(self: gmp.socket.Record, address: table, is_last: boolean): any, string?
---@return any ok
---@return string? reason
local function try_each(socket, host, attempt)
  local self <close> = record.of(socket)
  local closings = self.closings
  local addresses, reason = resolve(self, host)
  for i, address in ipairs(addresses or {}) do
    local ok
    self:unwatch() -- LuaSocket may replace the descriptor.
    ok, reason = attempt(self, address, i == #addresses)
    if ok then
      return ok
    elseif self.closings ~= closings or reason == "timeout" and self:is_polling() then
      break
    end
  end
  return nil, reason
end

--- For bind, and the calls of a UDP socket, which do not wait.
function connecting.set_address(original, socket, host, port)
  if not connecting.is_name(host) then
    return original(socket, host, port)
  end
  return try_each(socket, host, function(_, address)
    return original(socket, address.addr, port)
  end)
end

--- Once the socket is writable, connecting again gives the outcome, or else the system does.
---@param self gmp.socket.Record
---@param connect function
---@param host string
---@param port any
---@return any ok
---@return string? reason
local function dial(self, connect, host, port)
  local deadline = self:deadline()
  local ok, reason = connect(self.socket, host, port)
  if reason ~= "timeout" then
    return ok, reason
  end
  ok, reason = self:wait("w", deadline)
  local failure = ok and native.connect_failure(self.socket:getfd())
  if failure then
    return nil, LUASOCKET_WORDS[failure] or failure
  elseif ok then
    ok, reason = connect(self.socket, host, port)
  end
  return ok or reason == "already connected" and 1.0 or nil, reason
end

---@param a any
---@param b any
local function swap_descriptors(a, b)
  local fd = a:getfd()
  a:setfd(b:getfd())
  b:setfd(fd)
end

--- An attempt that does not wait fixes a new socket's family for good. So while other addresses
--- remain, a second socket, the probe, makes the attempt, and hands its descriptor over if it
--- succeeds.
---@param self gmp.socket.Record
---@param connect function
---@param address { addr: string, family: string }
---@param port any
---@return any ok
---@return string? reason
local function dial_by_probe(self, connect, address, port)
  local socket, closings = self.socket, self.closings
  local probe = require("socket.core").tcp()
  local _ <close> = gmp.defer(probe.close, probe) --[[@as any]]
  probe:settimeout(self.b, "b")
  probe:settimeout(self.t, "t")
  local ok, reason = dial(record.of(probe), connect, address.addr, port)
  if self.closings ~= closings then
    return nil, "closed"
  elseif ok then
    ok, reason = socket:bind(address.family == "inet6" and "::" or "0.0.0.0", 0)
  end
  if ok then
    swap_descriptors(socket, probe)
    connect(socket, address.addr, port) -- It is connected already: this makes it a client.
  end
  return ok, reason
end

--- What every connect begins with.
---@param socket any
---@return gmp.socket.Record
local function begin_dialing(socket)
  local self <close> = record.of(socket)
  self.is_dialed = true
  record.yield_if_due(self.idle_at)
  return self
end

function connecting.connect_tcp(connect, socket, host, port)
  local dialing = begin_dialing(socket)
  if not connecting.is_name(host) then
    local self <close> = dialing
    self:unwatch()
    return dial(self, connect, host, port)
  end
  return try_each(socket, host, function(self, address, is_last)
    local is_new = socket.class == "tcp{master}" and socket:getfd() < 0
    if is_new and not is_last and not self:is_polling() then
      return dial_by_probe(self, connect, address, port)
    end
    return dial(self, connect, address.addr, port)
  end)
end

local makers = { unspec = "tcp", inet = "tcp4", inet6 = "tcp6" }

--- socket.connect
function connecting.connect(connect, host, port, local_host, local_port, family)
  local maker = makers[family or "unspec"]
  if not maker or host == nil or port == nil then
    return connect(host, port, local_host, local_port, family)
  end
  local socket, reason = require("socket.core")[maker]()
  local ok = socket
  if ok and local_host then
    ok, reason = socket:bind(local_host, local_port or 0)
  end
  if ok then
    ok, reason = socket:connect(host, port)
  end
  if ok then
    return socket
  elseif socket then
    socket:close()
  end
  return nil, reason
end

--- A listener whose queue is full refuses at once, and nothing announces room. LuaSocket closes the
--- descriptor then, so each further attempt needs a new one.
function connecting.connect_unix(connect, socket, path)
  local self <close> = begin_dialing(socket)
  local closings = self.closings
  local deadline =
    math.min(self:deadline(), self.b < 0 and math.huge or native.real_time() + self.b)
  while true do
    self:unwatch()
    local ok, reason = connect(socket, path)
    if ok then
      return ok
    elseif reason ~= "timeout" or native.real_time() >= deadline then
      self.idle_at = native.switches()
      return nil, reason
    end
    gmp.real.sleep(RETRY_PAUSE)
    if self.closings ~= closings then
      return nil, "closed"
    end
    local spare, why = require("socket.unix").stream()
    if not spare then
      return nil, why
    end
    swap_descriptors(socket, spare)
    spare:close()
  end
end

return connecting
