-- TLS for connections: checks the options, and keeps the loaded certificates of each heap.
-- The work is done by gmp.openssl, from the rock gmp-tls.
local address = require "gmp.net.address"
local gmp = require "gmp"
local layers = require "gmp.net.layer"
local problem_with = require "gmp.options"

local found, openssl = pcall(require, "gmp.openssl")
if not found then
  error("gmp.tls needs the rock gmp-tls: " .. tostring(openssl), 0)
end

local tls = {}

local MAX_CONTEXTS = 64

---@class gmp.tls.Options
---@field cert? string A PEM file with our certificate, and then its chain.
---@field key? string A PEM file with its key. Default: `cert`.
---@field password? string Of an encrypted key.
---@field cafile? string A PEM file with the authorities to trust.
---@field alpn? string|string[] Application protocols, best first.
---@field min_version? "1.2"|"1.3"
---@field timeout? number|string For the handshake. Default: the connection's read timeout.

---@class gmp.tls.ClientOptions: gmp.tls.Options
---@field host? string The name or address that the server's certificate must have.
---@field verify? boolean `false` trusts any server.

---@class gmp.tls.ServerOptions: gmp.tls.Options
---@field verify? boolean|"optional" Of clients. Default: required if `cafile` is given.
---@field hosts? table<string, {cert: string, key?: string, password?: string}> By server name.

-- Checking options. A refusal is a table, so that `secure` can raise it at its caller's line.

---@param condition any
---@param format string
local function insist(condition, format, ...)
  if not condition then
    error({ refusal = format:format(...) }, 0)
  end
end

local COMMON = { "alpn", "cafile", "cert", "key", "min_version", "password", "timeout", "verify" }

---@param options any
---@param ... string The names of the options.
local function check_keys(options, ...)
  local problem = problem_with(options, ...)
  insist(not problem, "%s", problem)
  local timeout = options.timeout
  if type(timeout) == "string" then
    local seconds, why = require("gmp.duration").parse(timeout)
    insist(seconds, "option 'timeout': %s", why)
  elseif timeout ~= nil then
    insist(math.type(timeout) and timeout == timeout, "option 'timeout' must be a duration")
  end
end

---@param options table
---@param name string
---@return string?
local function text_option(options, name)
  local text = options[name]
  if text ~= nil then
    insist(type(text) == "string", "option '%s' must be a string", name)
    insist(not text:find("\0", 1, true), "option '%s' contains a zero byte", name)
    insist(not text:find "%-%-%-%-%-BEGIN", "option '%s' must be a path, not PEM text", name)
  end
  return text
end

---@param protocols any
---@return string? wire_format
local function pack_protocols(protocols)
  if type(protocols) ~= "table" and not gmp.is_frozen(protocols) then
    protocols = { protocols }
  end
  local packed = {}
  for i, name in ipairs(protocols) do
    local is_name = type(name) == "string" and #name < 256 and name:find "^[^\0,]+$"
    insist(is_name, "option 'alpn' must be a list of protocol names, such as { \"h2\" }")
    packed[i] = string.pack("s1", name)
  end
  return packed[1] and table.concat(packed)
end

--- What gmp.openssl takes to make a context.
---@param identity table
---@param options table
---@param is_server boolean
---@return table
local function settings_of(identity, options, is_server)
  local settings = {
    cert = text_option(identity, "cert"),
    key = text_option(identity, "key"),
    password = text_option(identity, "password"),
    cafile = text_option(options, "cafile"),
    alpn = pack_protocols(options.alpn),
    is_server = is_server,
  }
  local minor = tostring(options.min_version or "1.2"):lower():match "^%s*[tlsv ]*1[._]([23])%s*$"
  insist(minor, 'option \'min_version\' must be "1.2" or "1.3"')
  settings.only_tls13 = minor == "3"
  local verify = options.verify
  local is_mode = verify == nil or type(verify) == "boolean" or is_server and verify == "optional"
  insist(is_mode, "option 'verify' must be true or false%s", is_server and ', or "optional"' or "")
  insist(settings.cert or not (is_server or settings.key), "option 'cert' is missing")
  insist(settings.cafile or not (is_server and verify), "to verify clients, give 'cafile'")
  settings.verify = verify ~= false and (not is_server or settings.cafile ~= nil)
  settings.require_cert = is_server and verify ~= "optional"
  return settings
end

---@param text any
---@return string
local function host_name(text)
  insist(type(text) == "string", "a host must be a string, not a %s", type(text))
  local host, why = address.host(text)
  host = host or address.split(text) -- What was given to net.dial will do.
  insist(host and host ~= "", "%s", why)
  return (assert(host):gsub("%%.*", ""):gsub("%.$", ""))
end

--- Both return the settings by server name, with the main ones under "".
---@param options gmp.tls.ClientOptions
---@return table<string, table> settings
---@return string? host
local function check_client(options)
  check_keys(options, "host", table.unpack(COMMON))
  local needs_host = "option 'host' is missing: the server's certificate is checked against it"
  insist(options.host ~= nil or options.verify == false, needs_host)
  return { [""] = settings_of(options, options, false) },
    options.host ~= nil and host_name(options.host) or nil
end

---@param options gmp.tls.ServerOptions
---@return table<string, table> settings
local function check_server(options)
  check_keys(options, "hosts", table.unpack(COMMON))
  local all, hosts = { [""] = settings_of(options, options, true) }, options.hosts or {}
  local is_map = type(hosts) == "table" or gmp.is_frozen(hosts)
  insist(is_map, "option 'hosts' must map names to { cert =, key = }")
  for name, identity in pairs(hosts) do
    check_keys(identity, "cert", "key", "password")
    local wildcard = type(name) == "string" and name:match "^%*%.(.*)"
    all[wildcard and "*." .. host_name(wildcard) or host_name(name)] =
      settings_of(identity, options, true)
  end
  return all
end

-- Contexts are kept by their settings, and loaded again when one of their files has changed.

local contexts, context_count = {}, 0 ---@type table<string, table>, integer

---@param all table<string, table>
---@return string key
---@return string stamp
local function identify(all)
  local parts, stamps = {}, {}
  for name, settings in pairs(all) do
    for field, value in pairs(settings) do
      parts[#parts + 1] = ("%s %s %s"):format(name, field, value)
      if field == "cert" or field == "key" or field == "cafile" then
        stamps[#stamps + 1] = layers.stamp(value)
      end
    end
  end
  table.sort(parts)
  table.sort(stamps)
  return table.concat(parts, "\0"), table.concat(stamps, "\0")
end

---@param all table<string, table>
---@param host? string
---@return userdata? layer
---@return string? reason
local function new_layer(all, host)
  local key, stamp = identify(all)
  if not contexts[key] then
    if context_count == MAX_CONTEXTS then
      contexts, context_count = {}, 0
    end
    contexts[key], context_count = { loading = gmp.mutex() }, context_count + 1
  end
  local entry = contexts[key]
  local _ <close> = entry.loading:lock()
  if entry.stamp == stamp then
    return openssl.layer(entry.context, host)
  end
  local context = openssl.context(all[""])
  for name, settings in pairs(all) do
    if name ~= "" then
      openssl.context(settings, name, context)
    end
  end
  local layer = openssl.layer(context, host)
  local loaded, reason = layers.prepare(layer)
  if not loaded then
    return nil, reason
  end
  entry.context, entry.stamp = context, stamp
  return layer
end

---@param name string Of the function.
---@param conn any
local function check_conn(name, conn)
  if not layers.is_conn(conn) then
    error(("bad argument #1 to '%s' (gmp.conn expected, got %s)"):format(name, type(conn)), 3)
  end
end

---@param argument string "#2 to 'client'"
---@param check function
---@param options table
---@return table<string, table> settings
---@return string? host
local function check_options(argument, check, options)
  local valid, all, host = pcall(check, options)
  if not valid then
    if type(all) == "table" and all.refusal then
      error(("bad argument %s (%s)"):format(argument, all.refusal), 3)
    end
    error(all, 0)
  end
  return all, host
end

---@param name string
---@param check function
---@param conn gmp.Conn
---@param options table
local function secure(name, check, conn, options)
  check_conn(name, conn)
  local all, host = check_options(("#2 to '%s'"):format(name), check, options)
  local layer, reason = new_layer(all, host)
  if not layer then
    conn:close()
    return nil, reason
  end
  return layers.attach(conn, layer, options.timeout)
end

--- Shakes hands as a client, and verifies the server's chain and name.
---@param conn gmp.Conn
---@param options gmp.tls.ClientOptions
---@return gmp.Conn? conn The same connection, now encrypted. After a failure it is closed.
---@return string? reason
function tls.client(conn, options)
  return secure("client", check_client, conn, options or {})
end

--- Shakes hands as a server.
---@param conn gmp.Conn
---@param options gmp.tls.ServerOptions
---@return gmp.Conn? conn The same connection, now encrypted. After a failure it is closed.
---@return string? reason
function tls.server(conn, options)
  return secure("server", check_server, conn, options or {})
end

--- Checks a server's options and loads its files, so that a mistake shows before the first client.
---@param options gmp.tls.ServerOptions
---@return true? ok
---@return string? reason
function tls.check(options)
  local layer, reason = new_layer((check_options("#1 to 'check'", check_server, options or {})))
  return layer and true, reason
end

---@class gmp.tls.Info
---@field version string "TLSv1.3"
---@field cipher string
---@field alpn? string The protocol that was agreed on.
---@field host? string The server name that the client asked for.
---@field subject? string Of the peer's certificate: "CN=alice,O=Example".

--- What the handshake settled, or nil for a plain connection.
---@param conn gmp.Conn
---@return gmp.tls.Info?
function tls.info(conn)
  check_conn("info", conn)
  local info = {}
  for _, name in ipairs { "version", "cipher", "alpn", "host", "subject" } do
    info[name] = layers.property(conn, name)
  end
  return info.version and info
end

return tls
