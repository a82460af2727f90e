-- LuaSocket's Lua modules, and its HTTP client against a server in this heap.
local http = require "socket.http"
local ltn12 = require "ltn12"
local mime = require "mime"
local url = require "socket.url"

local heaps <close> = require("spec.support.across").open()
local gmp = require "gmp"

heaps:same(url.build, heaps:same(url.parse, "http://ann@example.test:81/a/b?c=d#e"))
heaps:same(function(text)
  return url.unescape(url.escape(text)), url.absolute("http://example.test/a/b", "../c")
end, "a b&c")

assert(heaps:same(mime.b64, "hello") == "aGVsbG8=")
heaps:same(function(text)
  local sink, parts = ltn12.sink.table()
  local filter = ltn12.filter.chain(mime.encode "base64", mime.wrap "base64")
  assert(ltn12.pump.all(ltn12.source.chain(ltn12.source.string(text), filter), sink))
  return table.concat(parts)
end, ("some text "):rep(500))

-- The client in this heap must let the server run.
gmp.socket.install()

local function answer(connection)
  local request, length = assert(connection:read "l"), 0
  repeat
    local header = assert(connection:read "L")
    length = tonumber(header:lower():match "^content%-length: (%d+)") or length
  until header == "\r\n"
  local body = request:match "^%S+ %S+" .. (length > 0 and " " .. connection:read(length) or "")
  assert(connection:write(("HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s"):format(#body, body)))
end

local listener <close> = assert(gmp.net.listen("tcp", "127.0.0.1:0"))
local server = gmp.task(function()
  while true do
    local connection <close> = assert(listener:accept())
    answer(connection)
  end
end)
local base = "http://" .. listener:addr()

assert(heaps:same(http.request, base .. "/page") == "GET /page")
assert(heaps:same(function(body)
  local sink, parts = ltn12.sink.table()
  local _, status, headers = assert(http.request {
    url = base .. "/item",
    method = "PUT",
    headers = { ["content-length"] = #body },
    source = ltn12.source.string(body),
    sink = sink,
  })
  return table.concat(parts), status, headers
end, "data") == "PUT /item data")
server:cancel()
