local certificates = require "spec.support.certificates"
local support = require "spec.support"

local OURS, GO = "../tcp-bulk/gmp.lua", "../tcp-bulk/main.go"

return {
  title = "one TLS stream over loopback, per KiB",
  unit = "ns",
  programs = { OURS, GO },
  measure = function(argv, env)
    local identity = certificates.get "stranger"
    env.BENCH_CERT, env.BENCH_KEY = identity.cert, identity.key
    return assert(tonumber(support.succeeded(support.execute(argv, { env = env, timeout = 300 }))))
  end,
  targets = { { OURS, GO, 1 } },
}
