-- What runs in the pool's heaps: the routes, and each request's deadline, log and metrics.
local config = require "service.config"
local gmp = require "gmp"
local http = require "gmp.http"
local log = require "service.log"
local metrics = require "service.metrics"
local redis = require "service.redis"

local last_heap = gmp.shared("service.last_heap", gmp.atomic)
local last_request = gmp.shared("service.last_request", gmp.atomic)

local server = {}

--- The pool's `init`.
---@param redis_address string
---@param redis_connections integer
---@return integer heap Its number, which `gmp.state()` gives from then on.
function server.start_heap(redis_address, redis_connections)
  redis.start(redis_address, redis_connections)
  require "service.commands"
  return last_heap:add()
end

function server.stop_heap()
  redis.stop()
end

--- Loads a module again in this heap. If that fails, the old one stays.
---@param name string
function server.reload(name)
  local old = package.loaded[name]
  package.loaded[name] = nil
  local ok, err = pcall(require, name)
  if not ok then
    package.loaded[name] = old
    error(err, 0)
  end
end

--- Raises only if the request is canceled: its client has gone, or the drain has ended.
---@param command service.Command
---@param request gmp.http.Request
---@return integer status
---@return string? body
local function run(command, request)
  local text = request:body()
  local settings = config.current() -- Once, so that a reload does not change it mid-request.
  local ok, in_time, status, body =
    pcall(gmp.timeout, settings.request_timeout, command, settings, request.params.key, text)
  if not ok and gmp.canceled(in_time) then
    log "canceled"
    error(in_time, 0)
  elseif not ok then
    log("failed", { error = in_time })
    return 500, "internal error"
  elseif not in_time then
    return 504, "timeout"
  end
  return status, body
end

---@param name string
---@param request gmp.http.Request
local function answer(name, request)
  local command = require("service.commands")[name] -- At each request, so that a reload shows.
  local status, body = run(command, request)
  local labels = { command = name, status = tostring(status) }
  metrics.count("requests_total", labels)
  log("answered", labels)
  return status, body
end

---@param name string Of a command.
---@return gmp.http.Handler
local function handler_for(name)
  return function(request)
    return gmp.with({ request = last_request:add(), heap = gmp.state() }, answer, name, request)
  end
end

server.handle = http.router {
  ["GET /ping"] = handler_for "PING",
  ["GET /values/:key"] = handler_for "GET",
  ["PUT /values/:key"] = handler_for "SET",
  ["POST /queues/:key"] = handler_for "PUSH",
  ["POST /queues/:key/pop"] = handler_for "POP",
  ["GET /metrics"] = handler_for "METRICS",
}

return server
