-- Runs a responder under load.c, for the workloads that measure servers.
local support = require "spec.support"

local TIMEOUT = 300

local libevent_build

--- The interpreter of a second build, on libevent.
---@return string
local function libevent_lua()
  if not libevent_build then
    libevent_build = support.build .. "/libevent"
    local argv = { "scripts/build", libevent_build, "-DGMPRT_POLLER=libevent", "-DGMP_TLS=OFF" }
    local result = support.execute(argv, { timeout = TIMEOUT })
    assert(result.status == 0, result.stderr)
  end
  return libevent_build .. "/lua"
end

--- Returns a `measure` function. See load.c for the arguments.
---@param mode "requests"|"churn"|"memory"|"http"|"pipelined"
---@param connections integer
---@param count integer
---@return fun(argv: string[], env: table): number
return function(mode, connections, count)
  return function(argv, env)
    if argv[#argv]:find "gmp%-poll%.lua$" then
      argv = { "env", "EVENT_NOEPOLL=1", libevent_lua(), argv[#argv] }
    end
    local is_nginx = argv[#argv]:find "nginx%.lua$" -- It returns its part of the configuration.
    local nginx <close> = is_nginx and require("spec.support.nginx").prepare(dofile(argv[#argv]))
    argv = nginx and nginx.argv or argv
    local load = { support.build .. "/bench/responder/load", mode, connections, count }
    local result = support.execute(load, { args = argv, env = env, timeout = TIMEOUT })
    return assert(tonumber(support.succeeded(result)))
  end
end
