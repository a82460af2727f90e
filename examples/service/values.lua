-- The values in Redis, behind one cache for all heaps.
local gmp = require "gmp"
local metrics = require "service.metrics"
local redis = require "service.redis"

local cache = gmp.shared("service.cache", gmp.store, { max_bytes = 64 << 20 })

local values = {}

---@param key string
---@return string|false
local function read_from_redis(key)
  metrics.count "cache_misses_total"
  return redis.call("GET", "value:" .. key)
end

--- Of all the requests that miss at once, in any heap, one asks Redis.
---@param key string
---@param ttl number
---@return string|false value `false` if there is none, which is cached too.
function values.get(key, ttl)
  return cache:fetch(key, read_from_redis, ttl)
end

---@param key string
---@param value string
function values.set(key, value)
  -- Also after a failure or a timeout, since Redis may have stored the value all the same.
  local _ <close> = gmp.defer(cache.set, cache, key, nil)
  redis.call("SET", "value:" .. key, value)
end

return values
