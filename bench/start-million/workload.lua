return {
  title = "a goroutine, when 1M are started in one loop and then awaited",
  unit = "ns",
  targets = { { "gmp.lua", "main.go", 1.5 } },
}
