-- gmp.socket: the switch for LuaSocket and LuaSec. adapters.lua has what it switches on.
local native = require "gmp.socket.native"

---@class gmp.socket
local socket = {}

--- Makes LuaSocket and LuaSec block only the calling goroutine, in every heap, whether they are
--- loaded yet or not. Calling it again does nothing.
function socket.install()
  native.install()
end

return socket
