-- main.lua REDIS_ADDRESS [ADDRESS]: a cache and job queue in front of Redis, on all cores.
--
--     redis-server --bind 127.0.0.1 --port 7001 --save "" &
--     lua5.4 examples/service/main.lua 127.0.0.1:7001
--     nc 127.0.0.1 7000
--
-- commands.lua lists what a client may say. docs/services.md explains the design.
--
--     SIGHUP            reads settings.conf again
--     SIGUSR1           loads commands.lua again
--     SIGTERM, Ctrl-C   finishes the requests that have begun, and exits
local folder = arg[0]:match "^.*/" or "./"
package.path = folder .. "../?.lua;" .. package.path
local config = require "service.config"
local gmp = require "gmp"
local log = require "service.log"
local server = require "service.server"

local SETTINGS = folder .. "settings.conf"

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

local redis_address = or_exit(arg[1], "usage: main.lua REDIS_ADDRESS [ADDRESS]")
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

print("listening on " .. listener:addr())
assert(gmp.net.serve(listener, server.handle, { pool = pool, drain = settings.drain }))
pool:each(server.stop_heap)
pool:close()
log "stopped"
