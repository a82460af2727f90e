return {
  title = "a record to each of 2,000 subscribers in a pool",
  unit = "ns",
  targets = { { "gmp.lua", "main.go", 1 } },
}
