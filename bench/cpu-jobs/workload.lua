return {
  title = "uneven CPU-bound jobs through spawn on 2 cores, per job",
  unit = "ns",
  targets = { { "gmp.lua", "serial.lua", 1.9 } },
}
