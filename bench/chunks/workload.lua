return {
  title = "a fresh 8 KB string to a spawned heap, on a channel of 16",
  unit = "ns",
  targets = { { "gmp.lua", "main.go", 1 } },
}
