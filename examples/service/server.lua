-- What runs in the pool's heaps: a goroutine for each connection, taking one request at a time.
local config = require "service.config"
local gmp = require "gmp"
local log = require "service.log"
local metrics = require "service.metrics"
local redis = require "service.redis"

local LONGEST_LINE, IDLE_TIME, WRITE_TIME = 64 * 1024, "5m", "10s"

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

--- Raises only if the connection's goroutine is canceled.
---@param command function
---@param key string
---@param text string
---@return string outcome A label for the metrics.
---@return string reply
local function run(command, key, text)
  local settings = config.current() -- Once, so that a reload does not change it mid-request.
  local ok, in_time, result, why =
    pcall(gmp.timeout, settings.request_timeout, command, settings, key, text)
  if not ok and gmp.canceled(in_time) then
    log "canceled"
    error(in_time, 0)
  elseif not ok then
    log("failed", { error = in_time })
    return "failed", "ERROR internal"
  elseif not in_time then
    return "timeout", "ERROR timeout"
  elseif not result then
    return "refused", "ERROR " .. why
  end
  return "ok", result == "" and "OK" or "OK " .. result
end

---@param line string
---@return string reply
local function answer(line)
  local name, key, text = line:match "^%s*(%S*)%s*(%S*) ?(.*)"
  name = name:upper()
  local command = require("service.commands")[name] -- At each request, so that a reload shows.
  local outcome, reply = "refused", "ERROR unknown command"
  if command then
    outcome, reply = run(command, key, text)
  end
  local labels = { command = command and name or "unknown", outcome = outcome }
  metrics.count("requests_total", labels)
  log("answered", labels)
  return reply
end

---@param conn gmp.Conn
---@param lines gmp.Chan
local function read_lines(conn, lines)
  local _ <close> = lines
  while true do
    local line = conn:read "l"
    if not line then
      return
    end
    lines:send(line)
  end
end

--- A read cannot be a case of a select, so a task turns the lines into a channel. An idle client is
--- then let go as soon as the drain begins, and a busy one after its reply.
---@param conn gmp.Conn
function server.handle(conn)
  conn:setlimit(LONGEST_LINE)
  conn:settimeout(IDLE_TIME, WRITE_TIME)
  local lines = gmp.chan()
  local _ <close> = gmp.task(read_lines, conn, lines)
  while true do
    local _, line = gmp.select { lines, conn:draining() }
    if not line then
      return
    end
    local reply = gmp.with({ request = last_request:add(), heap = gmp.state() }, answer, line)
    if not conn:write(reply, "\n") then
      return
    end
  end
end

return server
