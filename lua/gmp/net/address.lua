-- Network addresses as people type them: "127.0.0.1:80", "[::1]:80", ":8080", " Example.org : 443".
-- The grammar finds the parts and takes almost anything as one, so that the checks after it can say
-- exactly what is wrong. Nothing ambiguous is guessed.
local lpeg = require "lpeg"

local C, Cc, P, R, S = lpeg.C, lpeg.Cc, lpeg.P, lpeg.R, lpeg.S

local address = {}

local MAX_LENGTH = 512

-- With the no-break and thin spaces and the byte-order mark that come with pasted text.
local blank = S " \t\r\n\f\v" + "\u{A0}" + "\u{2009}" + "\u{202F}" + "\u{FEFF}"
local space = blank ^ 0
local digit = R "09"
local letter = R("az", "AZ")
local hex = R("09", "af", "AF")

local octet = "25" * R "05" + "2" * R "04" * digit + "1" * digit * digit + R "19" * digit + digit
local ipv4 = octet * "." * octet * "." * octet * "." * octet
local label = (letter + digit + S "-_") ^ 1
local name = label * ("." * label) ^ 0 * P "." ^ -1
-- The resolver would read "127.1", "010.0.0.1" and "0x7f000001" as addresses, each in its own way.
local numeral = "0" * S "xX" * hex ^ 1 + digit ^ 1
local numeric = numeral * ("." * numeral) ^ 0 * P "." ^ -1 * -1

local group = hex * hex ^ -3 * -(hex + ".")
local groups = (group * ":" * -P ":" * Cc(1)) ^ 0 * (ipv4 * -P ":" * Cc(2) + group * Cc(1))
local tally = lpeg.Cf(Cc(0) * groups ^ -1, function(total, count)
  return total + count
end)
local ipv6_parts = tally * ("::" * tally) ^ -1 * ("%" * name) ^ -1 * -1

local plain_host = (ipv4 * -1) + (-numeric * name * -1)
local word = (1 - blank - S ":/[]") ^ 0
local bracketed = "[" * C((1 - P "]") ^ 0) * "]"
local scheme = C(letter * (letter + digit) ^ 0) * "://" + Cc(false)
local host_part = bracketed * Cc(true) + C(word) * Cc(false)
local whole = space * scheme * host_part * space * ":" * space * C(word) * P "/" ^ -1 * space * -1
local trimmed = space * C((space * (1 - blank)) ^ 0)
local unbracketed = bracketed * -1

-- lpeg compiles a pattern at its first match, and crashes at the next if memory ran out meanwhile.
-- Here, such a failure discards the whole module.
for _, pattern in ipairs { ipv6_parts, numeric, plain_host, whole, trimmed, unbracketed } do
  pattern:match ""
end

---@param text string
---@return boolean
local function is_ipv6(text)
  local before, after = ipv6_parts:match(text)
  return after and before + after < 8 or not after and before == 8
end

--- Why `host` is neither a name nor an IPv4 address.
---@param host string
---@return string
local function explain_host(host)
  if numeric:match(host) then
    return "an IPv4 address is four numbers from 0 to 255, without leading zeros"
  elseif host:find "[\128-\255]" then
    return "write an international name in its ASCII form, which begins xn--"
  end
  return "a host is a name, an IPv4 address or an IPv6 address"
end

--- Why the grammar did not match.
---@param text string Trimmed.
---@return string
local function explain_shape(text)
  if text == "" then
    return "it is empty"
  elseif text:find("://", 1, true) then
    return "it is a URL: write only host:port"
  elseif text:find "^%d+$" then
    return ("write :%s for every interface, or 127.0.0.1:%s for this machine"):format(text, text)
  elseif text:find "^[/@]" or text:find "^%.+/" then
    return 'a path needs the network "unix"'
  elseif text:find "^[^[]*:.*:" then
    return "an IPv6 address goes in brackets, before the port: [::1]:80"
  elseif not text:gsub("%b[]", ""):find(":", 1, true) then
    return "it has no port: write host:port"
  end
  return "expected host:port"
end

---@param kind string
---@param text string
---@param why string
---@return nil
---@return string
local function refuse(kind, text, why)
  local shown = #text > MAX_LENGTH and text:sub(1, 32) .. "..." or text
  return nil, ("invalid %s %s: %s"):format(kind, ("%q"):format(shown):gsub("\\\n", "\\n"), why)
end

--- Splits "host:port". The host comes without brackets, and is empty for ":80" and "*:80".
---@param text string
---@param transport? "tcp"|"udp" The one scheme that may come first, as in "tcp://host:80".
---@return string? host
---@return integer|string port_or_why
function address.split(text, transport)
  if #text > MAX_LENGTH then
    return refuse("address", text, "it is too long")
  end
  local prefix, host, in_brackets, port = whole:match(text)
  if not host then
    return refuse("address", text, explain_shape(trimmed:match(text)))
  elseif prefix and prefix:lower() ~= (transport or "tcp") then
    return refuse("address", text, ("it begins with %s://: write only host:port"):format(prefix))
  elseif in_brackets and not is_ipv6(host) then
    return refuse("address", text, "brackets must hold an IPv6 address")
  elseif host == "*" then
    host = ""
  elseif not (in_brackets or host == "" or plain_host:match(host)) then
    return refuse("address", text, explain_host(host))
  end
  local number = port:find "^%d+$" and tonumber(port)
  if not number or number > 65535 then
    return refuse("address", text, "the port must be a number from 0 to 65535")
  end
  return host, number
end

--- Checks a host that has no port, and returns it without spaces or brackets.
---@param text string
---@return string? host
---@return string? why
function address.host(text)
  if #text > MAX_LENGTH then
    return refuse("host", text, "it is too long")
  end
  local host = trimmed:match(text)
  local inner = unbracketed:match(host) or host
  if plain_host:match(host) or is_ipv6(inner) then
    return inner
  end
  local why = whole:match(host) ~= nil and "leave out the port" or explain_host(host)
  return refuse("host", text, why)
end

local networks = { tcp = true, tcp4 = true, tcp6 = true, unix = true }

--- Checks the name of a network, and returns it in lower case.
---@param text string
---@return string? network
---@return string? why
function address.network(text)
  local network = networks[text] and text or trimmed:match(text:sub(1, MAX_LENGTH)):lower()
  if networks[network] then
    return network
  end
  local hint = network:find "^udp" and "use net.udp" or 'use "tcp", "tcp4", "tcp6" or "unix"'
  return refuse("network", text, hint)
end

return address
