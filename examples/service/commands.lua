-- What a client may ask for. server.lua has the route of each.
--
-- SIGUSR1 loads this module again, so it keeps no state. Each command gets the request's settings,
-- its key and its body, and returns a status and a body.
local metrics = require "service.metrics"
local redis = require "service.redis"
local values = require "service.values"

---@alias service.Command fun(settings: service.Settings, key: string, text: string): ...

---@type table<string, service.Command>
local commands = {}

function commands.PING()
  return 200, "pong"
end

function commands.GET(settings, key)
  local value = values.get(key, settings.cache_ttl)
  return value and 200 or 404, value or "not found"
end

function commands.SET(settings, key, text)
  if #text > settings.max_value then
    return 413, "too long"
  end
  values.set(key, text)
  return 204
end

--- Adds a job to a queue, and gives the queue's length.
function commands.PUSH(settings, key, text)
  if #text > settings.max_value then
    return 413, "too long"
  end
  return 200, tostring(redis.call("RPUSH", "queue:" .. key, text))
end

--- Waits for a job. It holds one of the heap's Redis connections meanwhile.
function commands.POP(_, key)
  return 200, redis.call("BLPOP", "queue:" .. key, "0")[2]
end

function commands.METRICS()
  return 200, table.concat(metrics.lines(), "\n") .. "\n"
end

return commands
