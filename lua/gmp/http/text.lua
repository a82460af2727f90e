-- Percent escapes, and the ends of paths.
local text = {}

---@param digits string
---@return string
local function byte_of(digits)
  return string.char(tonumber(digits, 16))
end

--- A percent sign that begins no escape stays as it is.
---@param escaped string
---@return string
function text.unescape(escaped)
  return escaped:find("%", 1, true) and (escaped:gsub("%%(%x%x)", byte_of)) or escaped
end

---@param character string
---@return string
local function escape_of(character)
  return ("%%%02X"):format(character:byte())
end

--- Makes any text one segment of a path, or a name or a value in a query.
---@param plain string
---@return string
function text.escape(plain)
  return (plain:gsub("[^A-Za-z0-9._~-]", escape_of))
end

--- Escapes what is not ASCII in a URL's path and query, as a browser does. A host stays as it is.
---@param url string
---@return string
function text.escape_target(url)
  local start = url:find "[\128-\255]" and url:match "^%a+://[^/?#]*()"
  return start and url:sub(1, start - 1) .. url:sub(start):gsub("[\128-\255]", escape_of) or url
end

--- What follows the last of the `separators`. A pattern that ends with $ would take quadratic time.
---@param path string
---@param separators string For a set in a pattern.
---@return string
function text.last_segment(path, separators)
  return path:reverse():match("^[^" .. separators .. "]*"):reverse()
end

--- Redirects to the same path with a slash at its end. The address is relative, so it holds behind
--- a proxy, and can lead to no other site.
---@param request gmp.http.Request
function text.add_slash(request)
  local name, query = text.last_segment(request.path, "/"), (request.target or ""):match "%?.*"
  return 301, nil, { location = ("./%s/%s"):format(text.escape(name), query or "") }
end

return text
