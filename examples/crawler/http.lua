-- As much of an HTTP client as a crawler needs. It speaks HTTP/1.0, so a body is never chunked and
-- ends with its connection.
local net = require "gmp.net"

local MAX_HEADERS = 100
local REQUEST = "GET %s HTTP/1.0\r\nHost: %s\r\nUser-Agent: gmp-example-crawler\r\n\r\n"

local http = {}

---@class crawler.Response
---@field status integer
---@field headers table<string, string> By name in lower case.
---@field body string

--- Reads up to the blank line.
---@param conn gmp.Conn
---@return table<string, string>? headers
---@return string? why
function http.read_headers(conn)
  local headers = {}
  for _ = 0, MAX_HEADERS do
    local line, why = conn:read "l"
    if not line or line == "" then
      return line and headers, why
    end
    local name, value = line:match "^([^:]+):%s*(.*)"
    if name then
      headers[name:lower()] = value
    end
  end
  return nil, "too many headers"
end

---@param conn gmp.Conn
---@return crawler.Response? response
---@return string? why
local function read_response(conn)
  local line, headers, body, why
  line, why = conn:read "l"
  local status = line and tonumber(line:match "^HTTP/1%.%d (%d%d%d)")
  if not status then
    return nil, why or "not an HTTP response"
  end
  headers, why = http.read_headers(conn)
  if not headers then
    return nil, why
  end
  body, why = conn:read "a"
  return body and { status = status, headers = headers, body = body }, why
end

--- If it is canceled, the connection closes.
---@param url crawler.Url
---@return crawler.Response? response
---@return string? why
function http.get(url)
  local conn <close>, dial_error = net.dial("tcp", url.authority)
  if not conn then
    return nil, dial_error
  end
  local sent, why = conn:write(REQUEST:format(url.target, (url.authority:gsub(":80$", ""))))
  if not sent then
    return nil, why
  end
  return read_response(conn)
end

return http
