-- main.lua REDIS_ADDRESS [ADDRESS [DEBUG_ADDRESS]]: a cache and job queue in front of Redis, over
-- HTTP and on all cores. It needs the rock gmp-http.
--
--     redis-server --bind 127.0.0.1 --port 7001 --save "" &
--     lua5.4 examples/service/main.lua 127.0.0.1:7001
--     curl -X PUT -d green http://127.0.0.1:7000/values/tea
--
-- server.lua lists the routes. DEBUG_ADDRESS, if given, shows what the service is doing.
-- docs/services.md explains the design.
--
--     SIGHUP            reads settings.conf again
--     SIGUSR1           loads commands.lua again
--     SIGTERM, Ctrl-C   finishes the requests that have begun, and exits
local folder = arg[0]:match "^.*/" or "./"
package.path = folder .. "../?.lua;" .. package.path
local config = require "service.config"
local gmp = require "gmp"
local http = require "gmp.http"
local log = require "service.log"
local server = require "service.server"

local SETTINGS = folder .. "settings.conf"
local LONGEST_BODY = 1 << 20

---@generic T
---@param value T?
---@param why? string
---@return T
local function or_exit(value, why)
  if not value then
    io.stderr:write("service: ", why, "\n")
    os.exit(1)
  end
  return value
end

local redis_address = or_exit(arg[1], "usage: main.lua REDIS_ADDRESS [ADDRESS [DEBUG_ADDRESS]]")
local settings = or_exit(config.load(SETTINGS))
local signals <close> = gmp.signal.notify("HUP", "USR1", "INT", "TERM")
local listener = or_exit(gmp.net.listen("tcp", arg[2] or "127.0.0.1:7000"))
local pool <close> = gmp.pool {
  size = settings.heaps,
  init = server.start_heap,
  args = { redis_address, settings.redis_connections },
}
pool:each(gmp.state) -- Raises now if a heap cannot start, and not at its first client.

local function reload_settings()
  local ok, why = config.load(SETTINGS)
  log(ok and "reloaded" or "reload_failed", { what = "settings", error = why })
end

local function reload_code()
  local ok, why = pcall(pool.each, pool, server.reload, "service.commands")
  log(ok and "reloaded" or "reload_failed", { what = "code", error = not ok and why or nil })
end

gmp.go(function()
  for name in signals:iter() do
    if name == "HUP" then
      reload_settings()
    elseif name == "USR1" then
      reload_code()
    else
      log "draining"
      signals:close() -- A second signal ends the process at once.
      listener:close()
    end
  end
end)

local debug_listener <close> = arg[3] and or_exit(gmp.net.listen("tcp", arg[3]))
local _ <close> = debug_listener and gmp.task(http.serve, debug_listener, http.debug())

print("listening on " .. listener:addr())
if debug_listener then
  log("debugging", { address = debug_listener:addr() })
end
local options = { pool = pool, drain = settings.drain, max_body = LONGEST_BODY }
assert(http.serve(listener, server.handle, options))
pool:each(server.stop_heap)
pool:close()
log "stopped"
