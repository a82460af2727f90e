return {
  title = "a light pool task while every P computes: the 99th percentile",
  unit = "µs",
  targets = { { "gmp.lua", "limit.lua", 1 } },
}
