return {
  title = "publishing a small table over NATS and receiving it",
  unit = "ns",
  measure = require "bench.common.broker",
  targets = { { "gmp.lua", "client.c", 0.5 } },
}
