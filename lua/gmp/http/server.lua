-- http.serve: checks its options, and hands each connection to gmp.http.session.
local checks = require "gmp.http.checks"
local converse = require "gmp.http.session"
local gmp = require "gmp"
local native = require "gmp.http.native.server"
local net = require "gmp.net"
local problem_with = require "gmp.options"

local LIMITS =
  { "max_head", "max_body", "head_timeout", "body_timeout", "write_timeout", "idle_timeout" }

---@class gmp.http.ServeOptions
---@field args? table Further arguments for the handler.
---@field drain? gmp.Duration How long handlers may go on once the listener is closed.
---@field limit? integer Without a pool: the most connections at once.
---@field pool? gmp.Pool
---@field tls? gmp.tls.ServerOptions
---@field max_head? integer Bytes. Default: 32 KiB.
---@field max_body? number Bytes. Default: 8 MiB.
---@field head_timeout? gmp.Duration Default: 10 s.
---@field body_timeout? gmp.Duration For each 64 KiB. Default: 30 s.
---@field write_timeout? gmp.Duration For each 64 KiB. Default: 30 s.
---@field idle_timeout? gmp.Duration Default: 75 s.

--- Frozen, so that every connection in a heap gets the same value and none gets a copy.
---@class gmp.http.Settings
---@field limits table
---@field tls? gmp.tls.ServerOptions

---@param given table
---@return gmp.tls.ServerOptions
local function tls_options(given)
  local options = { alpn = { "http/1.1", "http/1.0" } }
  for name, value in pairs(given) do
    options[name] = value
  end
  return options
end

--- Raises, at the line that called http.serve, if the value cannot cross to a pool.
---@param value any
---@param name string What the error calls it.
local function check_crossing(value, name)
  local can_cross, err = pcall(require("gmp.net.handler").check_crossing, value, name)
  if not can_cross then
    local refusal = type(err) == "string" and err:match ":%d+: (cannot send .*)"
    error(refusal or err, refusal and 3 or 0)
  end
end

--- A router's handlers cross in a table that it captures, where a change to a variable of theirs is
--- found only afterwards. Sending them once as a value refuses that now, as for any other handler.
---@param handler gmp.http.Handler
---@return table|gmp.http.Handler
local function as_value(handler)
  local router = package.loaded["gmp.http.router"]
  return router and router.unfold(handler) or handler
end

---@param listener gmp.Listener
---@param handler gmp.http.Handler
---@param options? gmp.http.ServeOptions
---@return true? ok
---@return string? reason
---@return integer? errno
return function(listener, handler, options)
  local is_listener = getmetatable(listener) == "gmp.listener"
  checks.refuse_if("serve", 1, not is_listener and "gmp.listener expected, got " .. type(listener))
  checks.refuse_if("serve", 2, checks.callable(handler))
  checks.refuse_if(
    "serve",
    3,
    problem_with(options, "args", "drain", "limit", "pool", "tls", table.unpack(LIMITS))
  )
  options = options or {}
  local args, tls = checks.thaw(options.args) or nil, checks.thaw(options.tls)
  checks.refuse_if("serve", 3, args and type(args) ~= "table" and "option 'args' must be a list")
  checks.refuse_if(
    "serve",
    3,
    tls and type(tls) ~= "table" and "option 'tls' must be a table, as for tls.server"
  )
  local settings = { limits = {}, tls = tls and tls_options(tls) or nil }
  for _, name in ipairs(LIMITS) do
    settings.limits[name] = options[name]
  end
  local are_valid, problem = pcall(native.new, settings.limits)
  checks.refuse_if("serve", 3, not are_valid and (tostring(problem):match "%((.*)%)$" or problem))
  if getmetatable(options.pool) == "gmp.pool" then
    local count = args and (rawget(args, "n") or #args) or 0
    check_crossing(as_value(handler), "handler")
    check_crossing({ table.unpack(args or {}, 1, count) }, "args")
  end
  if tls then
    local loaded, why = require("gmp.tls").check(settings.tls)
    if not loaded then
      return nil, why
    end
  end
  return net.serve(listener, converse, {
    args = { handler, gmp.freeze(settings), args },
    drain = options.drain,
    limit = options.limit,
    pool = options.pool,
  })
end
