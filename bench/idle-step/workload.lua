return {
  title = "a step with nothing to do, while 10,000 goroutines sleep",
  unit = "ns",
  targets = { { "gmp.lua", "limit.lua", 1 } },
}
