-- What a client may say: a line `COMMAND [KEY [TEXT]]`. The reply is `OK [TEXT]` or `ERROR REASON`.
--
-- SIGUSR1 loads this module again, so it keeps no state. Each command gets the request's settings.
local metrics = require "service.metrics"
local redis = require "service.redis"
local values = require "service.values"

---@type table<string, fun(settings: service.Settings, key: string, text: string): string?, string?>
local commands = {}

function commands.PING()
  return "pong"
end

function commands.GET(settings, key)
  return values.get(key, settings.cache_ttl) or nil, "not found"
end

function commands.SET(settings, key, text)
  if #text > settings.max_value then
    return nil, "too long"
  end
  values.set(key, text)
  return ""
end

--- Adds a job to a queue, and gives the queue's length.
function commands.PUSH(settings, key, text)
  if #text > settings.max_value then
    return nil, "too long"
  end
  return tostring(redis.call("RPUSH", "queue:" .. key, text))
end

--- Waits for a job. It holds one of the heap's Redis connections meanwhile.
function commands.POP(_, key)
  return redis.call("BLPOP", "queue:" .. key, "0")[2]
end

--- Gives the number of series, and then a line for each.
function commands.METRICS()
  local lines = metrics.lines()
  table.insert(lines, 1, tostring(#lines))
  return table.concat(lines, "\n")
end

return commands
