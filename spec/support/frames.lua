-- A WebSocket peer whose every byte a spec writes. It shares no code with gmp.websocket.
local gmp = require "gmp"
local http = require "gmp.http"
local net = require "gmp.net"
local stage = require "spec.support.stage"
local websocket = require "gmp.websocket"

local frames = {}

--- First bytes. FIN is the top bit.
frames.TEXT, frames.BINARY, frames.CLOSE, frames.PING, frames.PONG = 0x81, 0x82, 0x88, 0x89, 0x8A

--- The example in RFC 6455, section 1.3.
frames.KEY, frames.ANSWER = "dGhlIHNhbXBsZSBub25jZQ==", "s3pPLMBiTxaQ9kYGzzhZRbK+xOo="

local function masked(bytes, key)
  local at = -1
  return key == "\0\0\0\0" and bytes
    or bytes:gsub(".", function(byte)
      at = at + 1
      return string.char(byte:byte() ~ key:byte(at % 4 + 1))
    end)
end

function frames.make(first, payload, is_masked)
  local size, bit = #payload, is_masked and 0x80 or 0
  local head = size < 126 and string.pack("BB", first, bit | size)
    or size < 65536 and string.pack(">BBI2", first, bit | 126, size)
    or string.pack(">BBI8", first, bit | 127, size)
  local key = size < 1000 and string.pack("I4", math.random(0, 0xFFFFFFFF)) or "\0\0\0\0"
  return head .. (is_masked and key .. masked(payload, key) or payload)
end

function frames.code(code, reason)
  return string.pack(">I2", code) .. (reason or "")
end

local Peer = {}
Peer.__index = Peer

function Peer:frame(first, payload)
  return frames.make(first, payload or "", self.is_client)
end

function Peer:send(first, payload)
  return self.conn:write(self:frame(first, payload))
end

--- The next frame's first byte, payload and mask; or nil at the end.
function Peer:read()
  local head = self.conn:read(2)
  if not head then
    return nil
  end
  local first, size = head:byte(1), head:byte(2) & 0x7F
  assert((head:byte(2) < 0x80) == self.is_client, "only a client's frames are masked")
  if size >= 126 then
    size = string.unpack(size == 126 and ">I2" or ">I8", self.conn:read(size == 126 and 2 or 8))
  end
  local key = not self.is_client and self.conn:read(4)
  local payload = assert(self.conn:read(size))
  return first, key and masked(payload, key) or payload, key
end

function Peer:__close()
  self.conn:close()
  if self.server then
    self.server:close()
  end
end

--- Runs http.serve until the result, a `<close>` value, goes out of scope.
function frames.serve(handler, options, socket_options)
  local listener = assert(net.listen("tcp", "127.0.0.1:0", socket_options))
  local task = gmp.task(http.serve, listener, handler, options)
  local function close()
    task:close()
    listener:close()
  end
  local url = (options and options.tls and "wss://" or "ws://") .. listener:addr()
  local server = { url = url, address = listener:addr(), listener = listener, close = close }
  return setmetatable(server, { __close = close })
end

--- A handler that sends each message back.
function frames.echo(request, options)
  local ws = websocket.accept(request, options)
  while ws do
    local message, kind = ws:recv()
    if not (message and ws:send(message, kind)) then
      return
    end
  end
end

--- A request for a WebSocket. `changes` replaces headers, or with `false` removes them.
function frames.request(changes)
  local headers = {
    Host = "example.test",
    Upgrade = "websocket",
    Connection = "Upgrade",
    ["Sec-WebSocket-Version"] = "13",
    ["Sec-WebSocket-Key"] = frames.KEY,
  }
  local lines = { "GET / HTTP/1.1\r\n" }
  for name, value in pairs(require("pl.tablex").update(headers, changes or {})) do
    lines[#lines + 1] = value and name .. ": " .. value .. "\r\n" or nil
  end
  return table.concat(lines) .. "\r\n"
end

--- The reply that accepts a request which `stage` has read.
function frames.acceptance(request, lines)
  local key = request.headers["sec-websocket-key"]
  local answer = require("gmp.http.native.websocket").answer_to_key(key)
  local head = "HTTP/1.1 101 X\r\nUpgrade: WebSocket\r\nConnection: upgrade\r\n"
  return ("%sSec-WebSocket-Accept: %s\r\n%s\r\n"):format(head, answer, lines or "")
end

--- Each returns a socket of gmp's on that side, and its peer, which is a `<close>` value.
frames.sides = {}

function frames.sides.server(options, socket_options)
  local accepted = gmp.chan(1)
  local server = frames.serve(function(request)
    accepted:send(assert(websocket.accept(request, options)))
    gmp.sleep(math.huge)
  end, nil, socket_options)
  local conn = assert(net.dial("tcp", server.address, socket_options))
  conn:write(frames.request())
  assert(conn:read_until("\r\n\r\n"):find "^HTTP/1.1 101")
  return accepted:recv(), setmetatable({ conn = conn, is_client = true, server = server }, Peer)
end

function frames.sides.client(options, socket_options)
  local listener <close> = assert(net.listen("tcp", "127.0.0.1:0", socket_options))
  local dialing = gmp.task(websocket.dial, "ws://" .. listener:addr(), options)
  local conn = assert(listener:accept())
  conn:write(frames.acceptance(stage.read(conn)))
  return assert(dialing:wait()), setmetatable({ conn = conn, is_client = false }, Peer)
end

return frames
