-- One exchange of a request for a reply, and the goroutines that wait on libcurl's behalf.
--
-- Each world has one engine. Whoever has called it then calls `settle`, which wakes the requests
-- that have news and starts a goroutine for each wait. Those are shielded, since other requests may
-- share their sockets, and they end when libcurl no longer wants what they wait for.
local gmp = require "gmp"
local native = require "gmp.http.native.client"

local go, shield, huge, remove = gmp.go, gmp.shield, math.huge, table.remove

---@class gmp.http.Transport
---@field engine gmp.http.Engine
---@field spares gmp.http.Call[]
---@field alarm? gmp.Timer While a goroutine waits for the engine's delay.

local settle

---@param transport gmp.http.Transport
---@param fd integer
---@param writes boolean
local function watch(transport, fd, writes)
  local watcher = transport.engine:watch(fd, writes)
  if watcher then
    local is_ready, reason = watcher:wait(writes and "w" or "r", huge)
    if reason ~= "closed" then
      transport.engine:act(fd, writes, is_ready)
      settle(transport)
    end
  end
end

---@param transport gmp.http.Transport
local function keep_time(transport)
  local delay = not transport.alarm and transport.engine:delay()
  if delay then
    transport.alarm = gmp.real.after(delay)
    transport.alarm:recv()
    transport.alarm = nil
    transport.engine:act()
    settle(transport)
  end
end

---@param transport gmp.http.Transport
function settle(transport)
  local engine = transport.engine
  while true do
    local what, subject, writes = engine:next()
    if what == "wake" then
      subject:trysend(true)
    elseif what == "watch" then
      go(shield, watch, transport, subject, writes)
    elseif transport.alarm then
      transport.alarm:reset(subject or 0)
      return
    else
      return subject and go(shield, keep_time, transport)
    end
  end
end

---@param engine gmp.http.Engine
---@return gmp.http.Transport
local function new_transport(engine)
  return { engine = engine, spares = {} }
end

--- What one exchange at a time needs. Closing it ends the exchange.
---@class gmp.http.Call
---@field transport gmp.http.Transport
---@field transfer gmp.http.Transfer
---@field signal gmp.Chan Has a value when the transfer may have news.
local Call = {}

local MOST_SPARES = 256

function Call:__close()
  local transport = self.transport
  local spares = transport.spares
  self.transfer:finish()
  if #spares < MOST_SPARES then
    spares[#spares + 1] = self
  end
  settle(transport)
end

---@param transport gmp.http.Transport
---@return gmp.http.Call
local function new_call(transport)
  local signal = gmp.chan(1)
  local transfer = transport.engine:transfer(signal)
  return setmetatable({ transport = transport, transfer = transfer, signal = signal }, Call)
end

local IS_REDIRECT = { [301] = true, [302] = true, [303] = true, [307] = true, [308] = true }
local IS_DECODED = { gzip = true, ["x-gzip"] = true, deflate = true }

---@param transfer gmp.http.Transfer
---@param plan gmp.http.Plan
---@return gmp.http.Response
local function response_of(transfer, plan)
  local status, headers, version, decodes = transfer:head()
  local encoding = headers["content-encoding"]
  if encoding and decodes and IS_DECODED[encoding:lower()] then
    headers["content-encoding"], headers["content-length"] = nil, nil
  end
  return { status = status, headers = headers, body = "", url = plan.url, version = version }
end

---@param response gmp.http.Response
---@param plan gmp.http.Plan
---@return boolean
local function is_followed(response, plan)
  return IS_REDIRECT[response.status] and plan.redirects > 0 and response.headers.location ~= nil
end

--- Gives the plan's `on_data` what has come.
---@param transfer gmp.http.Transfer
---@param plan gmp.http.Plan
---@param response? gmp.http.Response
---@return gmp.http.Response?
local function pass_on(transfer, plan, response)
  local piece = transfer:take()
  if piece ~= "" then
    response = response or response_of(transfer, plan)
    if not is_followed(response, plan) then
      plan.on_data(piece, response)
    end
  end
  return response
end

---@param plan gmp.http.Plan
---@return gmp.http.Response? response
---@return string? reason
---@return boolean? is_redirect It is one to follow, and has no body.
return function(plan)
  local transport = native.client(new_transport)
  if not transport then
    return nil, "cannot start libcurl: out of memory or descriptors"
  end
  local call <close> = remove(transport.spares) or new_call(transport)
  local transfer, signal = call.transfer, call.signal
  transfer:start(
    plan.url,
    plan.method,
    plan.headers,
    plan.body,
    plan.max_body,
    plan.tls,
    plan.proxy
  )
  settle(transport)
  local response, is_done, reason
  repeat
    signal:recv()
    is_done, reason = transfer:poll()
    if not is_done then
      settle(transport)
    end
    response = plan.on_data and pass_on(transfer, plan, response)
  until is_done
  if reason then
    return nil, reason
  end
  response = response or response_of(transfer, plan)
  if is_followed(response, plan) then
    return response, nil, true
  elseif not plan.on_data then
    response.body = transfer:take()
  end
  return response
end
