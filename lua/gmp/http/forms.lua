-- Queries, cookies and forms. The grammars are lpeg's, and take time in proportion to the text.
--
-- Invariant: a name has its first value, so a client cannot turn a string into a list. The others
-- are kept aside for `all`.
local lpeg = require "lpeg"
local text = require "gmp.http.text"

local C, Cp, Cs, P, R, S = lpeg.C, lpeg.Cp, lpeg.Cs, lpeg.P, lpeg.R, lpeg.S

local forms = {}

local MAX_FIELDS <const> = 10000
local MAX_PART_HEAD <const> = 8192
local TOO_MANY = ("the form has more than %d fields"):format(MAX_FIELDS)

--- All the values of each name that was repeated, by the table that has its first.
---@type table<table, table<string, any[]>>
local repeats = setmetatable({}, { __mode = "k" })

---@param fields table
---@param name string
---@param value any
local function add(fields, name, value)
  if fields[name] == nil then
    fields[name] = value
    return
  end
  local lists = repeats[fields] or {}
  local list = lists[name] or { fields[name] }
  repeats[fields], lists[name], list[#list + 1] = lists, list, value
end

---@param fields table
---@param name string
---@return any[]
function forms.all(fields, name)
  local list = repeats[fields] and repeats[fields][name] or { fields[name] }
  return table.move(list, 1, #list, 1, {})
end

-- URL-encoded text

local ENCODED_PAIR = P "&" ^ 0
  * #P(1)
  * C((1 - S "&=") ^ 0)
  * P "=" ^ -1
  * C((1 - S "&") ^ 0)
  * Cp()

---@param encoded string
---@return string
local function decode(encoded)
  return text.unescape(encoded:find("+", 1, true) and encoded:gsub("%+", " ") or encoded)
end

---@param encoded string
---@param most number
---@return table<string, string>? fields
---@return string? reason
local function read_encoded(encoded, most)
  local fields, count = {}, 0
  local name, value, position = ENCODED_PAIR:match(encoded)
  while name do
    count = count + 1
    if count > most then
      return nil, TOO_MANY
    end
    add(fields, decode(name), decode(value))
    name, value, position = ENCODED_PAIR:match(encoded, position)
  end
  return fields
end

--- The limit on the head bounds it.
---@param encoded string
---@return table<string, string>
function forms.query(encoded)
  return (assert(read_encoded(encoded, math.huge)))
end

-- Cookies, and the parameters of a header

local BLANKS = S " \t" ^ 0

--- A run of characters outside `set`, without the blanks around it.
---@param set string
local function trimmed(set)
  return BLANKS * C((BLANKS * (1 - S(set .. " \t")) ^ 1) ^ 0) * BLANKS
end

local COOKIE_VALUE = BLANKS * '"' * C((1 - S '";') ^ 0) * '"' * BLANKS * #(";" + P(-1))
  + trimmed ";"
local COOKIE = #P(1) * trimmed ";=" * ("=" * COOKIE_VALUE + lpeg.Cc(false)) * P ";" ^ -1 * Cp()

--- Values are left as they came: no standard says how they are encoded.
---@param header string
---@return table<string, string>
function forms.cookies(header)
  local cookies = {}
  local name, value, position = COOKIE:match(header)
  while name do
    if value and name ~= "" then
      add(cookies, name, value)
    end
    name, value, position = COOKIE:match(header, position)
  end
  return cookies
end

-- Only these two are escaped by a backslash, since old browsers send Windows paths as they are.
local QUOTED = BLANKS * '"' * Cs((P "\\" / "" * S '\\"' + (1 - P '"')) ^ 0) * '"' * BLANKS
local MAIN_VALUE = trimmed ";" * Cp()
local PARAMETER = ";" * trimmed ";=" * ("=" * (QUOTED + trimmed ";") + lpeg.Cc "") * Cp()

---@param header string Such as `form-data; name="a"`.
---@return string value In lower case, as are the parameters' names.
---@return table<string, string> parameters
local function split_parameters(header)
  local main, position = MAIN_VALUE:match(header)
  local parameters = {}
  while position do
    local name, value
    name, value, position = PARAMETER:match(header, position)
    if name then
      parameters[name:lower()] = parameters[name:lower()] or value
    end
  end
  return main:lower(), parameters
end

-- Multipart bodies

local PART_HEADER = C((R "!~" - ":") ^ 1) * ":" * trimmed "\r\n" * "\r\n" * Cp()
local LINE_END = BLANKS * "\r\n" * Cp()
local BROWSER_ESCAPES = { ["%22"] = '"', ["%0D"] = "\r", ["%0A"] = "\n" }

---@class gmp.http.Upload
---@field filename string Without any folders. It is the client's text: make no path from it.
---@field content_type string
---@field data string

---@param part string From its first header to the end of its data.
---@return table<string, string>? headers
---@return string? data
local function split_part(part)
  local headers, position = {}, 1
  while position <= MAX_PART_HEAD do
    local name, value, after = PART_HEADER:match(part, position)
    if not name then
      local is_whole = position > #part or part:sub(position, position + 1) == "\r\n"
      return is_whole and headers or nil, part:sub(position + 2)
    end
    headers[name:lower()], position = value, after
  end
end

---@param fields table
---@param part string
---@return boolean? is_field
local function add_part(fields, part)
  local headers, data = split_part(part)
  local kind, about = split_parameters(headers and headers["content-disposition"] or "")
  if not headers or kind ~= "form-data" or not about.name then
    return false
  end
  local filename = about.filename and text.last_segment(about.filename, "/\\")
  add(fields, (about.name:gsub("%%%x%x", BROWSER_ESCAPES)), filename and {
    filename = (filename:gsub("%%22", '"')),
    content_type = headers["content-type"] or "application/octet-stream",
    data = data,
  } or data)
  return true
end

---@param body string
---@param boundary string
---@return table? fields
---@return string? reason
local function read_multipart(body, boundary)
  local delimiter, fields = "\r\n--" .. boundary, {}
  local last ---@type integer?
  if body:sub(1, #delimiter - 2) == delimiter:sub(3) then
    last = #delimiter - 2
  else
    last = select(2, body:find(delimiter, 1, true))
  end
  for _ = 0, MAX_FIELDS do
    if last and body:sub(last + 1, last + 2) == "--" then
      return fields
    end
    local start, first = last and LINE_END:match(body, last + 1), nil
    if start then
      first, last = body:find(delimiter, start, true)
    end
    if not first then
      return nil, "the multipart form lacks a boundary, or has no line break after one"
    elseif not add_part(fields, body:sub(start, first - 1)) then
      return nil, "a part of the form lacks a name, or its headers are malformed"
    end
  end
  return nil, TOO_MANY
end

---@param request gmp.http.Request
---@param body_of fun(request: gmp.http.Request): string?, string?
---@return table<string, string|gmp.http.Upload>? form
---@return string? reason
function forms.read(request, body_of)
  local kind, parameters = split_parameters(request.headers["content-type"] or "")
  local boundary = kind == "multipart/form-data" and (parameters.boundary or "")
  if boundary and (#boundary < 1 or #boundary > 70) then
    return nil, "a multipart form needs a boundary of 1 to 70 characters"
  elseif not boundary and kind ~= "application/x-www-form-urlencoded" then
    return nil,
      "the body is not a form: its Content-Type must be application/x-www-form-urlencoded or "
        .. "multipart/form-data"
  end
  local body, reason = body_of(request)
  if not body then
    return nil, reason
  elseif boundary then
    return read_multipart(body, boundary)
  end
  return read_encoded(body, MAX_FIELDS)
end

return forms
