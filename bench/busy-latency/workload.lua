return {
  title = "a light pool task while every P computes: the median",
  unit = "µs",
  targets = { { "gmp.lua", "limit.lua", 1 } },
}
