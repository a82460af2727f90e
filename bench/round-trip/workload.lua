return {
  title = "a round trip over two unbuffered channels",
  unit = "ns",
  targets = { { "gmp.lua", "main.go", 2.5 }, { "gmp.c", "main.go", 3 } },
}
