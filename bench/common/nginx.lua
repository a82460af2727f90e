-- Times a function of keys.lua on a shared dictionary of Debian's nginx, with LuaJIT.
--
-- The loop runs while nginx starts, and then ends it, so nginx never listens on a socket.
local measure = require "measure"
local nginx = require "spec.support.nginx"
local support = require "spec.support"

local SETTINGS = [[
lua_shared_dict bench 16m;
init_by_lua_block {
  assert(jit.status())
  local keys = require "keys"
  local dictionary = keys.fill(ngx.shared.bench)
  ngx.update_time()
  local start = ngx.now()
  keys.$operation(dictionary, $count)
  ngx.update_time()
  io.stdout:write((ngx.now() - start) * 1e9 / $count, "\n")
  os.exit(0)
}
]]

---@param operation "get"|"incr"
---@param count integer
return function(operation, count)
  local words = { operation = operation, count = measure.scaled(count) }
  local prepared <close> = nginx.prepare((SETTINGS:gsub("%$(%a+)", words)))
  io.write(support.succeeded(support.execute(prepared.argv, { timeout = 100 })))
end
