return {
  title = "100 goroutines of the main heap each call pool:run, beside a goroutine for each call",
  unit = "ns",
  targets = { { "gmp.lua", "main.go", 1 } },
}
