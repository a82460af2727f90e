-- The settings: one frozen table, which every heap reads in place. A reload puts another in the
-- store, so a request that holds the old one never sees half of each.
local duration = require "gmp.duration"
local gmp = require "gmp"

local latest = gmp.shared("service.config", gmp.store)

local config = {}

---@class service.Settings
---@field cache_ttl number
---@field request_timeout number
---@field max_value integer
---@field heaps integer
---@field redis_connections integer
---@field drain number

---@param value any
local function count(value)
  return math.type(value) == "integer" and value > 0 and value or nil, "expected a positive integer"
end

---@param value any
local function seconds(value)
  return duration.parse(tostring(value))
end

local READERS = {
  cache_ttl = seconds,
  request_timeout = seconds,
  max_value = count,
  heaps = count,
  redis_connections = count,
  drain = seconds,
}

---@param path string
---@return table
local function read(path)
  local given, settings = {}, {}
  assert(load(assert(gmp.fs.read(path)), "@" .. path, "t", given))()
  for name in pairs(given) do
    assert(READERS[name], ("%s: unknown setting '%s'"):format(path, name))
  end
  for name, reader in pairs(READERS) do
    assert(given[name] ~= nil, ("%s: '%s' is missing"):format(path, name))
    local value, why = reader(given[name])
    settings[name] = assert(value, ("%s: %s: %s"):format(path, name, why))
  end
  return settings
end

--- Makes a file's settings the current ones. If it has a mistake, nothing changes.
---@param path string
---@return service.Settings? settings
---@return string? why
function config.load(path)
  local ok, result = pcall(read, path)
  if not ok then
    return nil, tostring(result)
  end
  local settings = gmp.freeze(result)
  latest:set("settings", settings)
  return settings
end

---@return service.Settings
function config.current()
  return latest:get "settings"
end

return config
