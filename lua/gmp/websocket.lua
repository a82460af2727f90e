-- gmp.websocket: the opening handshake of both sides. The socket itself is native.
local arguments = require "gmp.http.arguments"
local checks = require "gmp.http.checks"
local escape_target = require("gmp.http.text").escape_target
local gmp = require "gmp"
local native = require "gmp.http.native.websocket"

local insist, trim = arguments.insist, arguments.trim

local websocket = {}

local MAX_MESSAGE, PING, CLOSE_TIMEOUT = 8 << 20, 30, 5
local DIAL_TIMEOUT, LONGEST_HEAD = 30, 64 << 10

---@class gmp.websocket.Options
---@field max_message? number The most bytes in a message that is received. Default: 8 MiB.
---@field ping? gmp.Duration|false The silence before a ping, and then the wait. Default: 30 s.
---@field close_timeout? gmp.Duration For the closing handshake. Default: 5 s.
---@field protocols? string|string[] Subprotocols, best first.

---@class gmp.websocket.AcceptOptions: gmp.websocket.Options
---@field origins? string|string[] Other sites whose pages may connect, or "*" for any.

---@class gmp.websocket.DialOptions: gmp.websocket.Options
---@field headers? table<string, string|number|string[]>
---@field timeout? gmp.Duration For connecting and the handshake. Default: 30 s.
---@field tls? gmp.tls.ClientOptions For wss://.

---@class gmp.websocket.Settings
---@field max_message integer
---@field ping number
---@field close_timeout number
---@field protocols string[]

-- What both sides share

---@param value any A string, a list of them, or nil.
---@param name string
---@return string[]
local function list_option(value, name)
  local list = {}
  for i, item in ipairs(arguments.is_table(value) and value or { value }) do
    insist(type(item) == "string", "option '%s' must be a list of strings", name)
    list[i] = trim(item)
  end
  return list
end

---@param options gmp.websocket.Options
---@param ... string The names of the side's own options.
---@return gmp.websocket.Settings
local function settings_of(options, ...)
  arguments.keys(options, "max_message", "ping", "close_timeout", "protocols", ...)
  local settings = {
    max_message = arguments.count(options.max_message, "max_message", MAX_MESSAGE),
    ping = options.ping == false and math.huge or arguments.duration(options.ping, "ping", PING),
    close_timeout = arguments.duration(options.close_timeout, "close_timeout", CLOSE_TIMEOUT),
    protocols = list_option(options.protocols, "protocols"),
  }
  insist(settings.ping > 0, "option 'ping' must be above 0, or false for none")
  for _, protocol in ipairs(settings.protocols) do
    insist(arguments.is_token(protocol), "%q is not a protocol's name", protocol)
  end
  return settings
end

--- Whether a header's list of words has `word`.
---@param header? string
---@param word string
---@return boolean
local function lists(header, word)
  local items = "," .. (header or ""):gsub("[ \t]", ",") .. ","
  return word ~= "" and items:find("," .. word .. ",", 1, true) ~= nil
end

---@param headers table<string, string>
---@return boolean
local function is_upgrade(headers)
  return lists((headers.upgrade or ""):lower(), "websocket")
    and lists((headers.connection or ""):lower(), "upgrade")
end

---@param conn gmp.Conn
---@param is_server boolean
---@param settings gmp.websocket.Settings
---@param protocol? string
---@param input? string
---@return gmp.WebSocket? socket
---@return string? reason
local function new_socket(conn, is_server, settings, protocol, input)
  local limit, ping, close_timeout = settings.max_message, settings.ping, settings.close_timeout
  return native.new(conn, is_server, limit, ping, close_timeout, protocol, input)
end

-- The server's side

local USUAL_PORTS = { http = "80", https = "443", ws = "80", wss = "443" }

---@param origin string
---@return string? scheme Empty if there is none.
---@return string? site The host, with its port unless that is the scheme's usual one.
local function split_origin(origin)
  local scheme, rest = origin:lower():match "^(%a[%w+.-]*)://(.*)"
  local site = (rest or origin:lower()):match "^([^/?#@%s]+)/?$"
  local port = USUAL_PORTS[scheme]
  return scheme or "", site and port and site:gsub(":" .. port .. "$", "") or site
end

--- Only browsers are made to send an Origin. Behind a proxy we cannot tell our own scheme, so that
--- of our own site is not compared.
---@param headers table<string, string>
---@param origins string[]
---@return boolean
local function allows_origin(headers, origins)
  if not headers.origin then
    return true
  end
  local scheme, site = split_origin(headers.origin)
  local is_site = scheme ~= "" and site ~= nil
  if is_site and site == select(2, split_origin(scheme .. "://" .. (headers.host or ""))) then
    return true
  end
  for _, origin in ipairs(origins) do
    local listed = (origin:find "://" or scheme == "") and origin or scheme .. "://" .. origin
    local listed_scheme, listed_site = split_origin(listed)
    if origin == "*" or site and scheme == listed_scheme and site == listed_site then
      return true
    end
  end
  return false
end

---@param options gmp.websocket.AcceptOptions
---@return gmp.websocket.Settings|{ origins: string[] }
local function check_accept(options)
  local settings = settings_of(options, "origins") --[[@as table]]
  settings.origins = list_option(options.origins, "origins")
  for _, origin in ipairs(settings.origins) do
    local is_origin = origin == "*" or select(2, split_origin(origin)) and not origin:find "%*"
    insist(is_origin, '%q is not an origin, such as "https://example.org"', origin)
  end
  return settings
end

local DEFAULTS = check_accept {}
local KEY_PATTERN = "^" .. ("[a-zA-Z0-9+/]"):rep(22) .. "==$"

---@param method string
---@param headers table<string, string>
---@param origins string[]
---@return integer? status With which to refuse.
---@return string? reason
local function find_fault(method, headers, origins)
  if method ~= "GET" or not is_upgrade(headers) then
    return 426, "this is not a request for a WebSocket"
  elseif headers["sec-websocket-version"] ~= "13" then
    return 426, "only version 13 of WebSocket is spoken"
  elseif not (headers["sec-websocket-key"] or ""):find(KEY_PATTERN) then
    return 400, "Sec-WebSocket-Key is missing or malformed"
  elseif not allows_origin(headers, origins) then
    return 403, "the origin is not allowed"
  end
  return nil, nil
end

---@param headers table<string, string>
---@param protocols string[]
---@return string?
local function choose_protocol(headers, protocols)
  for _, protocol in ipairs(protocols) do
    if lists(headers["sec-websocket-protocol"], protocol) then
      return protocol
    end
  end
  return nil
end

---@param request gmp.http.Request
---@param settings gmp.websocket.Settings|{ origins: string[] }
---@return gmp.WebSocket? socket
---@return string? reason
local function answer(request, settings)
  local upgrade = require "gmp.http.upgrade"
  local headers = upgrade.headers(request)
  local status, reason = find_fault(request.method, headers, settings.origins)
  if status then
    local offer = status == 426 and { Upgrade = "websocket", ["Sec-WebSocket-Version"] = "13" }
    upgrade.refuse(request, status, reason .. "\n", offer or nil)
    return nil, reason
  end
  local protocol = choose_protocol(headers, settings.protocols)
  local conn, input = upgrade.accept(request, {
    Upgrade = "websocket",
    Connection = "Upgrade",
    ["Sec-WebSocket-Accept"] = native.answer_to_key(headers["sec-websocket-key"]),
    ["Sec-WebSocket-Protocol"] = protocol or false,
  })
  if not conn then
    return nil, input
  end
  local socket, why = new_socket(conn, true, settings, protocol, input)
  if not socket then
    return nil, why
  end
  upgrade.set_successor(request, socket)
  return socket
end

--- Answers a request for a WebSocket, in a handler of http.serve. The socket closes, at the latest,
--- when the handler ends.
---@param request gmp.http.Request
---@param options? gmp.websocket.AcceptOptions
---@return gmp.WebSocket? socket
---@return string? reason The refusal has been sent.
function websocket.accept(request, options)
  if not (request and request.method) then
    error(("bad argument #1 to 'accept' (request expected, got %s)"):format(type(request)), 2)
  end
  local settings = options == nil and DEFAULTS
    or arguments.checked("accept", 2, check_accept, options)
  -- On the handler's own coroutine, this would leave a larger stack for as long as that waits.
  return coroutine.wrap(answer)(request, settings)
end

-- The client's side

--- These are the handshake's own.
local IS_RESERVED = { connection = true, upgrade = true, ["content-length"] = true }
IS_RESERVED["transfer-encoding"] = true

---@param settings table
---@param headers any
local function add_headers(settings, headers)
  local problem = native.headers_problem(headers)
  insist(not problem, "%s", problem)
  for name, values in pairs(headers) do
    local key = name:lower()
    local is_ours = IS_RESERVED[key] or key:find "^sec%-websocket%-"
    insist(not is_ours, "header '%s' is the handshake's to set", name)
    for _, value in ipairs(type(values) == "table" and values or { values }) do
      if key == "host" then
        settings.host = value
      else
        table.insert(settings.lines, name .. ": " .. value .. "\r\n")
      end
    end
  end
end

---@param options gmp.websocket.DialOptions
---@return table
local function check_dial(options)
  local settings = settings_of(options, "headers", "timeout", "tls") --[[@as table]]
  settings.timeout = arguments.duration(options.timeout, "timeout", DIAL_TIMEOUT)
  settings.lines = {}
  add_headers(settings, checks.thaw(options.headers or {}))
  if settings.protocols[1] then
    local protocols = table.concat(settings.protocols, ", ")
    table.insert(settings.lines, "Sec-WebSocket-Protocol: " .. protocols .. "\r\n")
  end
  insist(options.tls == nil or arguments.is_table(options.tls), "option 'tls' must be a table")
  settings.tls = {}
  for name, value in pairs(options.tls or {}) do
    settings.tls[name] = value
  end
  return settings
end

---@class gmp.websocket.Place
---@field is_secure boolean
---@field authority string
---@field address string
---@field target string

---@param url string
---@return gmp.websocket.Place? place
---@return string? reason
local function place_of(url)
  local scheme, authority, target = escape_target(trim(url)):match "^(%a+)://([^/?#]*)([^#]*)"
  local port = scheme and USUAL_PORTS[scheme:lower()]
  if not port then
    return nil, "a URL must begin with ws:// or wss://"
  elseif (authority .. target):find "[%c ]" then
    return nil, "a URL cannot contain a space or a control character: write %20 for a space"
  elseif authority:find "@" then
    return nil, "a URL cannot contain a user or a password: give an Authorization header"
  end
  local address = authority:find ":%d+$" and authority or authority .. ":" .. port
  local host, why = require("gmp.net.address").split(address)
  if not host or host == "" then
    return nil, host and "the URL has no host" or why --[[@as string]]
  end
  target = target:find "^/" and target or "/" .. target
  return { is_secure = port == "443", authority = authority, address = address, target = target }
end

---@param conn gmp.Conn
---@return table<string, string>? headers
---@return string? reason
---@return integer? status
local function read_reply(conn)
  conn:setlimit(LONGEST_HEAD)
  local head, reason = conn:read_until "\r\n\r\n"
  if not head then
    return nil, reason == "eof" and "the server closed the connection without a reply" or reason
  end
  conn:setlimit(math.huge)
  local status, texts = native.parse_reply(head .. "\r\n\r\n")
  if not status then
    return nil, "the server's reply is not HTTP: " .. texts
  elseif status ~= 101 then
    return nil, ("the server answered with status %d"):format(status), status
  end
  local headers = {}
  for i = 1, #texts, 2 do
    local name, value = texts[i]:lower(), trim(texts[i + 1])
    headers[name] = headers[name] and headers[name] .. ", " .. value or value
  end
  return headers
end

local REQUEST = "GET %s HTTP/1.1\r\nHost: %s\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
  .. "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: %s\r\n%s\r\n"

---@param conn gmp.Conn
---@param place gmp.websocket.Place
---@param settings table
---@return gmp.WebSocket? socket
---@return string? reason
---@return integer? status
local function shake_hands(conn, place, settings)
  local key, host = native.new_key(), settings.host or place.authority
  local sent, why =
    native.write(conn, REQUEST:format(place.target, host, key, table.concat(settings.lines)))
  if not sent then
    return nil, why
  end
  local headers, reason, status = read_reply(conn)
  if not headers then
    return nil, reason, status
  end
  local protocol, offered = headers["sec-websocket-protocol"], table.concat(settings.protocols, ",")
  if not is_upgrade(headers) or headers["sec-websocket-accept"] ~= native.answer_to_key(key) then
    return nil, "the server's reply is not that of a WebSocket"
  elseif headers["sec-websocket-extensions"] then
    return nil, "the server chose an extension that was not offered"
  elseif protocol and (protocol:find "," or not lists(offered, protocol)) then
    return nil, "the server chose a protocol that was not offered"
  end
  return new_socket(conn, false, settings, protocol)
end

---@param place gmp.websocket.Place
---@param settings table
---@return gmp.WebSocket? socket
---@return string? reason
---@return integer? status
local function connect(place, settings)
  local conn, reason = require("gmp.net").dial("tcp", place.address)
  if not conn then
    return nil, reason
  end
  local socket, status
  local _ <close> = gmp.defer(function()
    return socket or conn:close()
  end)
  if place.is_secure then
    settings.tls.host = settings.tls.host or place.address
    local secured, why = require("gmp.tls").client(conn, settings.tls)
    if not secured then
      return nil, why
    end
  end
  socket, reason, status = shake_hands(conn, place, settings)
  return socket, reason, status
end

--- Connects to a server.
---@param url string
---@param options? gmp.websocket.DialOptions
---@return gmp.WebSocket? socket
---@return string? reason
---@return integer? status With which the server refused.
function websocket.dial(url, options)
  if type(url) ~= "string" then
    error(("bad argument #1 to 'dial' (string expected, got %s)"):format(type(url)), 2)
  end
  local settings = arguments.checked("dial", 2, check_dial, options or {})
  local place, why = place_of(url)
  if not place then
    return nil, why
  end
  local finished, socket, reason, status =
    gmp.real.timeout(settings.timeout, connect, place, settings)
  if not finished then
    return nil, "timeout"
  elseif not socket then
    return nil, reason, status
  end
  return socket
end

return websocket
