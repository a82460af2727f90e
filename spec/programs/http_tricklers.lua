-- http_tricklers.lua COUNT: that many clients send their heads a byte at a time, and another is
-- served after each round. Prints the server's memory for each. Without COUNT it is that server.
local gmp = require "gmp"
local serving = require "spec.support.serving"
local support = require "spec.support"

local function resident()
  local status <close> = assert(io.open "/proc/self/status")
  return status:read("a"):match "VmRSS:%s*(%d+)" * 1024
end

if not arg[1] then
  local listener = assert(gmp.net.listen("tcp", "127.0.0.1:0"))
  print("listening on " .. listener:addr())
  io.flush()
  require("gmp.http").serve(listener, function(request)
    return 200, request.path == "/memory" and tostring(resident()) or request.path
  end, { head_timeout = "10m" })
end

local count = assert(tonumber(arg[1]))
local server <close> = support.server(arg[0])

local function dial(text)
  local conn = assert(gmp.net.dial("tcp", server.address))
  assert(conn:write(text))
  return conn
end

local function ask_memory()
  local conn <close> = dial(serving.request "GET /memory")
  return tonumber(serving.reply(conn).body)
end

local before, tricklers = ask_memory(), {}
for i = 1, count do
  tricklers[i] = dial(("GET /%d HTTP/1.1\r\nHost: "):format(i))
  if i % 100 == 0 then -- The backlog may be short.
    ask_memory()
  end
end
for byte in ("abc"):gmatch "." do
  for _, conn in ipairs(tricklers) do
    assert(conn:write(byte))
  end
  ask_memory()
end
print((ask_memory() - before) // count)
for _, conn in ipairs(tricklers) do
  assert(conn:write "\r\n\r\n")
end
for i, conn in ipairs(tricklers) do
  assert(serving.reply(conn).body == "/" .. i)
end
