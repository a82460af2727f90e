-- Debian's nginx with its Lua module, unpacked in the build folder and not installed.
local path = require "pl.path"
local support = require "spec.support"

local nginx = {}

local CONFIGURATION = [[
load_module $root/usr/lib/nginx/modules/ndk_http_module.so;
load_module $root/usr/lib/nginx/modules/ngx_http_lua_module.so;
daemon off;
master_process off;
pid $folder/nginx.pid;
events {}
http {
  access_log off;
  client_body_temp_path $folder/body;
  proxy_temp_path $folder/proxy;
  fastcgi_temp_path $folder/fastcgi;
  scgi_temp_path $folder/scgi;
  uwsgi_temp_path $folder/uwsgi;
  lua_package_path "$common/?.lua;$root/usr/share/lua/5.1/?.lua;;";
  $settings
}
]]

--- Writes a configuration with `settings` in its http block, where $address is a free one on
--- loopback. Returns a `<close>` value with that `address`, and the `argv` that runs nginx.
---@param settings string
function nginx.prepare(settings)
  local home = support.build .. "/nginx"
  local unpack = { "scripts/unpack-servers", home, "nginx", "libnginx-mod-http-lua" }
  local unpacked = support.execute(unpack, { timeout = 200 })
  assert(unpacked.status == 0, unpacked.stderr)
  local fs = require "gmp.fs"
  local folder, address, reservation = assert(fs.tempdir()), nil, nil
  if settings:find "%$address" then
    address, reservation = require("spec.support.sockets").reserved()
  end
  assert(fs.chmod(folder, "755"))
  assert(fs.write(folder .. "/nginx.conf", (CONFIGURATION:gsub("%$(%a+)", {
    root = path.isdir(home .. "/usr/lib/nginx/modules") and home or "",
    common = path.abspath "bench/common",
    folder = folder,
    settings = settings:gsub("%$address", address or ""),
  }))))
  local argv = { home .. "/bin/nginx", "-p", folder, "-e", "stderr", "-c", folder .. "/nginx.conf" }
  return setmetatable({ argv = argv, address = address }, {
    __close = function()
      local _ <close> = reservation
      fs.remove(folder, { recursive = true })
    end,
  })
end

return nginx
