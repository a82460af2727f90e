return {
  title = "one small record sent on each of 2,000 channels into a pool",
  unit = "ns",
  targets = { { "gmp.lua", "main.go", 0.25 } },
}
