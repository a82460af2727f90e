-- A small Redis client. Each heap has its own connections, and lends each to one request at a time.
local gmp = require "gmp"
local log = require "service.log"
local metrics = require "service.metrics"

local connections ---@type gmp.Resources

local redis = {}

--- Call it once in each heap. It dials nothing: connections are opened as they are needed.
---@param address string
---@param size integer
function redis.start(address, size)
  connections = gmp.resources {
    size = size,
    open = function()
      metrics.count "redis_dials_total"
      return gmp.net.dial("tcp", address)
    end,
  }
end

function redis.stop()
  connections:close()
end

---@param conn gmp.Conn
---@param format string|integer
---@return string
local function read(conn, format)
  local data, why = conn:read(format)
  return data or error("redis: " .. why, 0)
end

---@param conn gmp.Conn
---@return any reply `false` for Redis's null.
local function read_reply(conn)
  local kind, text = read(conn, "l"):match "^(.?)(.*)"
  local number = math.tointeger(tonumber(text))
  if kind == "+" then
    return text
  elseif kind == "-" or not number then
    error("redis: " .. text, 0)
  elseif kind == ":" then
    return number
  elseif number < 0 then
    return false
  elseif kind == "$" then
    return read(conn, number + 2):sub(1, -3)
  end
  local list = {}
  for index = 1, number do
    list[index] = read_reply(conn)
  end
  return list
end

--- Raises on any failure. That closes the connection, so no later request gets this one's reply.
---@param conn gmp.Conn
---@param words string[]
local function exchange(conn, words)
  local parts = { ("*%d\r\n"):format(#words) }
  for index, word in ipairs(words) do
    parts[index + 1] = ("$%d\r\n"):format(#word) .. word .. "\r\n"
  end
  local ok, why = conn:write(table.concat(parts))
  if not ok then
    error("redis: " .. why, 0)
  end
  return read_reply(conn)
end

--- Sends one command, and returns its reply or raises.
---@param ... string
---@return any
function redis.call(...)
  log("redis", { command = (...) })
  local reply, why = connections:use(exchange, { ... })
  if reply == nil then
    error("redis: " .. why, 0)
  end
  return reply
end

return redis
