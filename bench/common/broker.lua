-- The `measure` of the NATS workloads: runs a program against a server of its own, on loopback.
local support = require "spec.support"

---@param argv string[]
---@param env table
---@return number
return function(argv, env)
  local broker <close> = require("spec.support.brokers").start()
  env.BENCH_NATS_URL = broker.url
  return assert(tonumber(support.succeeded(support.execute(argv, { env = env, timeout = 300 }))))
end
