-- load.lua ADDRESS: opens WebSockets as a browser does, and prints the server's cost of each.
local http = require "gmp.http"
local measure = require "measure"
local websocket = require "gmp.websocket"

local site = "http://" .. arg[1]
local HEADERS = {
  ["Origin"] = site,
  ["User-Agent"] = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 Chrome/120.0 Safari/537.36",
  ["Accept-Encoding"] = "gzip, deflate, br",
  ["Accept-Language"] = "en-US,en;q=0.9",
  ["Cache-Control"] = "no-cache",
}

local sockets = {}

local function check(ws)
  assert(ws:send "hello" and ws:recv() == "hello")
end

local function open(count)
  for _ = 1, count do
    sockets[#sockets + 1] = assert(websocket.dial(site .. "/echo", { headers = HEADERS }))
    check(sockets[#sockets])
  end
  return tonumber(assert(http.request(site .. "/resident")).body)
end

local before, count = open(100), measure.scaled(10000)
print((open(count) - before) / count)
for _, ws in ipairs(sockets) do -- All of them are still alive.
  check(ws)
end
