return {
  title = "storing a NATS job, taking it and acknowledging it",
  unit = "ns",
  measure = require "bench.common.broker",
  targets = { { "gmp.lua", "client.c", 0.5 } },
}
