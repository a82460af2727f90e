return {
  title = "an item of 500,000 tiny ones mapped over a pool, beside a goroutine for each",
  unit = "ns",
  targets = { { "gmp.lua", "main.go", 3 } },
}
