-- What the network specs share. Everything here stays on loopback.
local gmp = require "gmp"
local net = require "gmp.net"

local sockets = {}

--- Returns the two ends of a new connection: the one that dialed, then the one that was accepted.
function sockets.pair(options, network, address)
  network = network or "tcp"
  local listener <close> = assert(net.listen(network, address or "127.0.0.1:0", options))
  local near = assert(net.dial(network, listener:addr(), options))
  return near, assert(listener:accept())
end

--- A new address for a unix socket: on Linux an abstract name, and elsewhere a path.
function sockets.unix_address()
  local path = os.tmpname()
  os.remove(path)
  return (os.getenv "GMP_SYSTEM" == "linux" and "@" or "") .. path
end

--- The tag for the specs of a kind of connection. Wine has no unix sockets, and Windows no gmp.tls.
function sockets.tag(kind)
  return kind == "TCP" and "" or " #posix"
end

--- Options under which a peer that does not read soon blocks the writer.
sockets.narrow = gmp.const { send_buffer = 32768, receive_buffer = 32768 }

--- Starts `fn` as a task, and returns once it has run up to its first wait.
function sockets.begin(fn, ...)
  local task = gmp.task(fn, ...)
  gmp.yield()
  return task
end

--- Calls a method from another heap.
function sockets.elsewhere(socket, method)
  return gmp.offload(function()
    return socket[method](socket)
  end)
end

--- Bytes in which a loss, a repeat or a change of order would show.
function sockets.noise(size)
  local words = {}
  for i = 1, 1021 do
    words[i] = string.pack("j", math.random(0))
  end
  local block = table.concat(words)
  return block:rep(size // #block + 1):sub(1, size)
end

--- An address at which nobody listens.
function sockets.vacant()
  local listener <close> = assert(net.listen("tcp", "127.0.0.1:0"))
  return listener:addr()
end

--- The same, and a value that, until it is closed, keeps the system from giving its port to
--- anybody who asks for a free one. A server that names it, with SO_REUSEADDR, can still listen.
function sockets.reserved()
  local listener <close> = assert(net.listen("tcp", "127.0.0.1:0"))
  local near = assert(net.dial("tcp", listener:addr()))
  local far = assert(listener:accept())
  return listener:addr(), gmp.defer(function()
    near:close()
    far:close()
  end)
end

return sockets
