-- http.files: a handler that serves a folder.
--
-- Invariants:
--   - A file is opened only by its real path, once that is known to lie in the folder's real path.
--     It is served only if the open file lies there too.
--   - Neither the path that was asked for nor the real one has a part that begins with a dot.
--   - Whatever is refused is a 404, so a client learns nothing of what exists.
local checks = require "gmp.http.checks"
local conditions = require "gmp.http.conditions"
local fs = require "gmp.fs"
local gmp = require "gmp"
local native = require "gmp.http.native.server"
local problem_with = require "gmp.options"
local text = require "gmp.http.text"

local files = {}

--- A file below the first size is read whole. Any other is sent in pieces of the second.
local SMALL <const> = 64 * 1024
local PIECE <const> = 256 * 1024

local TYPES = {
  avif = "image/avif",
  css = "text/css; charset=utf-8",
  csv = "text/csv; charset=utf-8",
  gif = "image/gif",
  gz = "application/gzip",
  htm = "text/html; charset=utf-8",
  html = "text/html; charset=utf-8",
  ico = "image/x-icon",
  jpeg = "image/jpeg",
  jpg = "image/jpeg",
  js = "text/javascript; charset=utf-8",
  json = "application/json",
  lua = "text/plain; charset=utf-8",
  map = "application/json",
  md = "text/markdown; charset=utf-8",
  mjs = "text/javascript; charset=utf-8",
  mp3 = "audio/mpeg",
  mp4 = "video/mp4",
  ogg = "audio/ogg",
  otf = "font/otf",
  pdf = "application/pdf",
  png = "image/png",
  svg = "image/svg+xml",
  ttf = "font/ttf",
  txt = "text/plain; charset=utf-8",
  wasm = "application/wasm",
  wav = "audio/wav",
  webm = "video/webm",
  webmanifest = "application/manifest+json",
  webp = "image/webp",
  woff = "font/woff",
  woff2 = "font/woff2",
  xml = "application/xml",
  zip = "application/zip",
}

---@class gmp.http.FilesOptions
---@field types? table<string, string> More content types, by extension.
---@field headers? gmp.http.Headers Added to each file's reply, such as Cache-Control.

--- A shortage of descriptors or a failing disk must not pass for a missing file, which is cached.
--- These numbers are the same on every system: EIO, ENOMEM, ENFILE and EMFILE.
local FAULTS = { [5] = true, [12] = true, [23] = true, [24] = true }

---@generic T
---@param result T?
---@param reason? string
---@param errno? integer
---@return T?
local function unless_absent(result, reason, errno)
  if FAULTS[errno] then
    error(reason, 0)
  end
  return result
end

---@param path string
---@return boolean
local function is_hidden(path)
  return ("/" .. path):find("/.", 1, true) ~= nil or path:find("\0", 1, true) ~= nil
end

---@param root string A real path, without a slash at its end.
---@param real string
---@return boolean
local function is_public(root, real)
  return (real .. "/"):sub(1, #root + 1) == root .. "/" and not is_hidden(real:sub(#root + 1))
end

---@param root string
---@param path string
---@return string? real_path
---@return gmp.fs.Info? info
local function find(root, path)
  local real = not is_hidden(path) and unless_absent(fs.realpath(root .. "/" .. path))
  if real and is_public(root, real) then
    return real, unless_absent(fs.stat(real))
  end
end

--- A link may have replaced a part of the file's path between the look and the opening.
---@param file gmp.File
---@return string real_path
local function place_of(file)
  return (assert(fs.readlink("/proc/self/fd/" .. file:fd())))
end

---@param file gmp.File
---@param first integer
---@param length integer
---@return gmp.http.Body
local function stream(file, first, length)
  return function(write)
    local _ <close> = file
    assert(file:seek("set", first))
    local piece, left = gmp.buffer(math.min(length, PIECE)), length
    while left > 0 do
      local count, reason = file:read_into(left < #piece and piece:slice(1, left) or piece)
      if not count then
        error(reason or "the file has shrunk while it was being sent", 0)
      end
      write(count < #piece and piece:slice(1, count) or piece)
      left = left - count
    end
  end
end

---@param name string
---@param info gmp.fs.Info
---@param options gmp.http.FilesOptions
---@return table<string, any>
local function headers_for(name, info, options)
  local extension = (name:sub(-32):match "%.([^./]*)$" or ""):lower()
  local headers = {
    ["content-type"] = options.types[extension] or TYPES[extension] or "application/octet-stream",
    ["x-content-type-options"] = "nosniff",
    ["accept-ranges"] = "bytes",
    ["last-modified"] = native.date(math.floor(info.modified)),
    etag = ('"%x-%x"'):format(math.floor(info.modified * 1e6), info.size),
  }
  for key, value in pairs(options.headers) do
    headers[key] = checks.thaw(value)
  end
  return headers
end

---@param request gmp.http.Request
---@param content string|gmp.File
---@param info gmp.fs.Info
---@param headers table<string, any>
---@return integer status
---@return gmp.http.Body? body
---@return gmp.http.Headers? headers
local function reply_with(request, content, info, headers)
  local status, first, length = conditions.judge(request, headers.etag, info)
  if status == 304 then
    headers["content-type"] = nil
    return status, nil, headers
  elseif status == 412 then
    return status, "Precondition Failed\n"
  elseif status == 416 then
    return status, "Range Not Satisfiable\n", { ["content-range"] = "bytes */" .. info.size }
  elseif status == 206 then
    headers["content-range"] = ("bytes %d-%d/%d"):format(first, first + length - 1, info.size)
  end
  headers["content-length"] = length
  if request.method == "HEAD" or length == 0 then
    return status, nil, headers
  elseif type(content) == "string" then
    return status, content:sub(first + 1, first + length), headers
  end
  return status, stream(content, first, length), headers
end

---@param folder string
---@param options gmp.http.FilesOptions
---@param request gmp.http.Request
function files.serve(folder, options, request)
  if request.method ~= "GET" and request.method ~= "HEAD" then
    return 405, "Method Not Allowed\n", { allow = "GET, HEAD" }
  end
  local path = request.params and request.params["*"] or request.path
  -- Each time, since a deployment may have pointed a link at another folder.
  local root = assert(fs.realpath(folder)):gsub("/$", "")
  local real, info = find(root, path)
  if info and info.type == "directory" then
    path = path .. "/index.html"
    real, info = find(root, path)
    if info and request.path:sub(-1) ~= "/" then
      return text.add_slash(request)
    end
  end
  local file = real and info and info.type == "file" and unless_absent(fs.open(real, "rb"))
  if not (file and info) then
    return 404, "Not Found\n"
  end
  local is_streamed = false
  local _ <close> = gmp.defer(function()
    return is_streamed or file:close()
  end)
  if not is_public(root, place_of(file)) then
    return 404, "Not Found\n"
  end
  local data = info.size < SMALL and file:read(SMALL) or nil -- Each call costs a trip to a thread.
  data = data and #data < SMALL and data or nil
  -- Another file may just have been renamed over the one that was found.
  info.size = data and #data or assert(file:seek "end")
  local status, body, headers =
    reply_with(request, data or file, info, headers_for(path, info, options))
  is_streamed = type(body) == "function"
  return status, body, headers
end

---@param given any
---@return table<string, any>? by_lower_case_key
local function lower_keys(given)
  local lowered, plain = {}, checks.thaw(given or {})
  if type(plain) ~= "table" then
    return nil
  end
  for key, value in pairs(plain) do
    lowered[tostring(key):lower():gsub("^%.", "")] = value
  end
  return lowered
end

---@param folder string
---@param given? gmp.http.FilesOptions
---@return gmp.http.Handler
function files.new(folder, given)
  checks.refuse_if("files", 1, type(folder) ~= "string" and "string expected, got " .. type(folder))
  checks.refuse_if("files", 2, problem_with(given, "headers", "types"))
  local info, reason = fs.stat(folder)
  checks.refuse_if("files", 1, reason or info and info.type ~= "directory" and "not a folder")
  local types, headers = lower_keys(given and given.types), lower_keys(given and given.headers)
  checks.refuse_if("files", 2, not (types and headers) and "'types' and 'headers' must be tables")
  local options = gmp.freeze { types = types, headers = headers }
  return function(request)
    return files.serve(folder, options, request)
  end
end

return files
