-- UDP and unix sockets block only the calling goroutine.
local gmp = require "gmp"
local socket = require "socket"
local tools = require "spec.support.luasocket"
local begin, same = tools.begin, tools.same

local listener, sender = socket.udp(), socket.udp()
assert(listener:setsockname("127.0.0.1", 0))
local receiving = begin(listener.receivefrom, listener)
assert(sender:setpeername("127.0.0.1", (select(2, listener:getsockname()))))
same({ 4 }, sender:send "ping")
same({ "ping", "127.0.0.1", select(2, sender:getsockname()) + 0 }, receiving:wait())
listener:settimeout(0.001)
same({ nil, "timeout" }, listener:receive())

if os.getenv "GMP_SYSTEM" == "windows" then
  return -- LuaSocket has no unix sockets there.
end

local unix, folder = require "socket.unix", gmp.fs.tempdir()
local _ <close> = gmp.defer(gmp.fs.remove, folder, { recursive = true })
local server, clients = unix.stream(), gmp.group()
assert(server:bind(folder .. "/s") and server:listen(1))
for _ = 1, 5 do -- More than the queue holds.
  clients:go(function()
    local client = unix.stream()
    assert(client:connect(folder .. "/s"))
    assert(client:receive() == "hello")
  end)
end
for _ = 1, 5 do
  server:accept():send "hello\n"
end
clients:wait()
