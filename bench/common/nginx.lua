-- Times a function of keys.lua on a shared dictionary of Debian's nginx, with LuaJIT.
--
-- The packages are unpacked in the build folder, not installed. The loop runs while nginx starts,
-- and then ends it, so nginx never listens on a socket.
local measure = require "measure"
local path = require "pl.path"
local support = require "spec.support"

local CONFIGURATION = [[
load_module $root/usr/lib/nginx/modules/ndk_http_module.so;
load_module $root/usr/lib/nginx/modules/ngx_http_lua_module.so;
daemon off;
master_process off;
events {}
http {
  access_log off;
  lua_package_path "$common/?.lua;$root/usr/share/lua/5.1/?.lua;;";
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
}
]]

---@param operation "get"|"incr"
---@param count integer
return function(operation, count)
  local folder = support.build .. "/nginx"
  local unpack = { "scripts/unpack-servers", folder, "nginx", "libnginx-mod-http-lua" }
  local unpacked = support.execute(unpack, { timeout = 200 })
  assert(unpacked.status == 0, unpacked.stderr)
  local configuration <close> = support.temporary((CONFIGURATION:gsub("%$(%a+)", {
    root = path.isdir(folder .. "/usr/lib/nginx/modules") and folder or "",
    common = path.abspath "bench/common",
    operation = operation,
    count = measure.scaled(count),
  })))
  local argv = { folder .. "/bin/nginx", "-p", folder, "-e", "stderr", "-c", configuration.path }
  io.write(support.succeeded(support.execute(argv, { timeout = 100 })))
end
