return {
  title = "a leaf of a 1M-leaf tree of goroutines, 10 children each",
  unit = "ns",
  targets = { { "gmp.lua", "main.go", 2.5 } },
}
