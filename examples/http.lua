-- http.lua [ADDRESS]: a keep-alive HTTP/1.1 responder on all cores (default 127.0.0.1:8080).
--
--   curl http://127.0.0.1:8080/
--   wrk -c 100 -d 5s http://127.0.0.1:8080/
--
-- It greets every request, and reads and drops any body.
local gmp = require "gmp"
local lpeg = require "lpeg"
local net = require "gmp.net"

local MAX_LINE, MAX_HEADERS = 16 * 1024, 100
local BAD_REQUEST, TOO_LARGE = "400 Bad Request", "431 Request Header Fields Too Large"

--- An lpeg pattern cannot cross between heaps, so each heap of the pool builds its own.
local function build_grammar()
  local C, P, R, S = lpeg.C, lpeg.P, lpeg.R, lpeg.S
  local token = (R("az", "AZ", "09") + S "!#$%&'*+-.^_`|~") ^ 1
  local blanks = S " \t" ^ 0
  local visible = R("!~", "\x80\xFF") ^ 1
  return {
    request_line = C(token) * " " * visible * " HTTP/1." * C(R "09") * -1,
    header = token / string.lower * ":" * blanks * C((blanks * visible) ^ 0) * blanks * P(-1),
  }
end

---@class Request
---@field method string
---@field minor_version string
---@field headers table<string, string> By name in lower case; repeated ones are joined by commas.

---@param conn gmp.Conn
---@return Request? request
---@return string? refusal A status. With neither, the client has gone or is idle.
local function read_request(conn, grammar)
  local request ---@type Request?
  for _ = 0, MAX_HEADERS + 1 do
    local line, why = conn:read "l"
    if not line then
      return nil, why == "too long" and TOO_LARGE or nil
    elseif line == "" then
      if request then
        return request
      end
    elseif request then
      local name, value = grammar.header:match(line)
      if not name then
        return nil, BAD_REQUEST
      end
      local earlier = request.headers[name]
      request.headers[name] = earlier and earlier .. "," .. value or value
    else
      local method, minor_version = grammar.request_line:match(line)
      if not method then
        return nil, BAD_REQUEST
      end
      request = { method = method, minor_version = minor_version, headers = {} }
    end
  end
  return nil, TOO_LARGE
end

--- Reads into one buffer again and again, so a large body makes no strings to collect.
---@param conn gmp.Conn
---@param size integer
---@return boolean complete
local function skip(conn, size)
  local scratch = gmp.buffer(math.min(size, MAX_LINE))
  while size > 0 do
    local count = conn:read_into(size < #scratch and scratch:slice(1, size) or scratch)
    if not count then
      return false
    end
    size = size - count
  end
  return true
end

---@param conn gmp.Conn
---@param headers table<string, string>
---@return string? refusal
local function drop_body(conn, headers)
  local length = headers["content-length"] or "0"
  local remaining = length:find "^%d+$" and math.tointeger(tonumber(length))
  if headers["transfer-encoding"] then
    return "411 Length Required"
  elseif not remaining then
    return BAD_REQUEST
  elseif headers.expect and headers.expect:lower() == "100-continue" then
    conn:write "HTTP/1.1 100 Continue\r\n\r\n"
  end
  if remaining > 0 and not skip(conn, remaining) then
    return BAD_REQUEST
  end
end

---@param request Request
---@return boolean
local function keeps_alive(request)
  local options = (request.headers.connection or ""):lower()
  if request.minor_version == "0" then
    return options:find("keep-alive", 1, true) ~= nil
  end
  return not options:find("close", 1, true)
end

---@param status string
---@param body string
---@param keep_alive boolean
---@return string
local function head(status, body, keep_alive)
  local format =
    "HTTP/1.1 %s\r\nContent-Type: text/plain\r\nContent-Length: %d\r\nConnection: %s\r\n\r\n"
  return format:format(status, #body, keep_alive and "keep-alive" or "close")
end

--- Runs in a goroutine for each connection.
---@param conn gmp.Conn
local function handle(conn)
  local grammar, greeting = gmp.state(), "Hello from gmp\n"
  conn:setlimit(MAX_LINE)
  conn:settimeout(60)
  while true do
    local request, refusal = read_request(conn, grammar)
    refusal = refusal or request and drop_body(conn, request.headers)
    if refusal then
      conn:write(head(refusal, refusal, false), refusal)
    end
    if refusal or not request then
      return
    end
    local keep_alive, body = keeps_alive(request), request.method == "HEAD" and "" or greeting
    if not conn:write(head("200 OK", greeting, keep_alive), body) or not keep_alive then
      return
    end
  end
end

local listener, why = net.listen("tcp", arg[1] or "127.0.0.1:8080")
if not listener then
  io.stderr:write("http: ", why, "\n")
  os.exit(1)
end
print("listening on " .. listener:addr())
io.flush()
net.serve(listener, handle, { pool = gmp.pool { init = build_grammar } })
