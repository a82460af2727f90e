return {
  title = "publishing a small table over NATS",
  unit = "ns",
  measure = require "bench.common.broker",
  targets = { { "gmp.lua", "client.c", 0.5 } },
}
