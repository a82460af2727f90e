return {
  title = "a message through a channel of capacity 1,024",
  unit = "ns",
  targets = { { "gmp.lua", "main.go", 0.8 } },
}
