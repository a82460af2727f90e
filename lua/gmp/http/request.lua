-- The methods of a request, and those of its fields that Lua makes. bindings/http/server/request.c
-- has the userdata. Each field is made when it is first read, and then kept.
local gmp = require "gmp"
local native = require "gmp.http.native.server"
local wire = require "gmp.http.wire"

local READ <const> = 1
local WRITE <const> = 2
local PIECE <const> = 6

--- One of these is joined to the next, or a body that trickles in would take many times its size.
local SHORT_PIECE <const> = 512

--- Keys for what the methods keep among a request's fields.
local BODY, PIECES, HAS_READ, FORM, COOKIES = {}, {}, {}, {}, {}
local IS_PRIVATE =
  { [BODY] = true, [PIECES] = true, [HAS_READ] = true, [FORM] = true, [COOKIES] = true }

local members = {}

---@param request any
---@param name string Of the method.
local function check_self(request, name)
  if type(request) ~= "userdata" then
    error(("'%s' is a method of a request: write request:%s()"):format(name, name), 3)
  end
end

---@param session gmp.http.Session
---@param conn gmp.Conn
---@param scratch gmp.Buffer
local function fill(session, conn, scratch)
  local _ <close> = gmp.defer(native.stop_reading, session)
  native.fill(session, conn:read_into(scratch))
end

---@param request gmp.http.Request
---@return string? piece
---@return string? reason
local function next_piece(request)
  while true do
    local conn, session = native.session_of(request)
    if not session then
      error("a request's body cannot be read once its reply has been sent", 3)
    end
    local step, value = native.read(session)
    if step == PIECE then
      return value
    elseif step == READ then
      fill(session, conn, value)
    elseif step == WRITE then
      local is_whole
      local _ <close> = gmp.defer(function()
        return is_whole or wire.lose(session, conn)
      end)
      is_whole = conn:write(value)
    else
      return wire.fail()
    end
  end
end

---@param request gmp.http.Request
---@return string? piece
---@return string? reason
function members.read(request)
  check_self(request, "read")
  local piece, reason = request[BODY], nil
  if piece then
    piece = not request[HAS_READ] and piece ~= "" and piece or nil
  else
    piece = request[PIECES] and table.remove(request[PIECES], 1)
    if not piece then
      piece, reason = next_piece(request)
    end
  end
  if reason then
    return nil, reason
  end
  request[HAS_READ] = request[HAS_READ] or piece ~= nil
  return piece
end

--- What has come is kept with the request, so a call that is canceled loses nothing.
---@param request gmp.http.Request
---@return string? body
---@return string? reason
function members.body(request)
  check_self(request, "body")
  if request[BODY] then
    return request[BODY]
  elseif request[HAS_READ] then
    error("the body is no longer whole: request:read() has taken part of it", 2)
  end
  local pieces = request[PIECES] or {}
  request[PIECES] = pieces
  repeat
    local piece, reason = next_piece(request)
    if reason then
      return nil, reason
    elseif piece and #pieces > 0 and #pieces[#pieces] < SHORT_PIECE then
      pieces[#pieces] = pieces[#pieces] .. piece
    else
      pieces[#pieces + 1] = piece
    end
  until not piece
  request[BODY], request[PIECES] = pieces[2] and table.concat(pieces) or pieces[1] or "", nil
  return request[BODY]
end

---@param request gmp.http.Request
---@return table<string, string|gmp.http.Upload>? form
---@return string? reason
function members.form(request)
  check_self(request, "form")
  local form, reason = request[FORM], nil
  if not form then
    form, reason = require("gmp.http.forms").read(request, members.body)
    request[FORM] = form
  end
  if not form then
    return nil, reason
  end
  return form
end

---@param request gmp.http.Request
---@return table<string, string>
function members.cookies(request)
  check_self(request, "cookies")
  request[COOKIES] = request[COOKIES]
    or require("gmp.http.forms").cookies(request.headers.cookie or "")
  return request[COOKIES]
end

---@param request gmp.http.Request
---@return gmp.Chan
function members.draining(request)
  check_self(request, "draining")
  return native.session_of(request):draining()
end

members.query = {
  function(request)
    return require("gmp.http.forms").query(native.query_of(request))
  end,
}

members.params = {
  function()
    return {}
  end,
}

members.peer = {
  function(request)
    return (native.session_of(request):peer())
  end,
}

members.tls = {
  function(request)
    local tls = package.loaded["gmp.tls"] -- It is loaded if any server here uses it.
    return tls and tls.info((native.session_of(request)))
  end,
}

local FIELDS =
  { "method", "path", "target", "version", "headers", "query", "params", "peer", "tls" }

---@param request gmp.http.Request
local function each_field(request)
  local fields = {}
  for _, name in ipairs(FIELDS) do
    fields[name] = request[name]
  end
  for key, value in next, native.kept(request) do
    if not IS_PRIVATE[key] then
      fields[key] = value
    end
  end
  return next, fields, nil
end

return { members = members, pairs = each_field }
