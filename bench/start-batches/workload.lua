return {
  title = "a goroutine started and finished, in batches of 1,000",
  unit = "ns",
  targets = { { "gmp.lua", "main.go", 3 }, { "gmp.c", "main.go", 3 } },
}
