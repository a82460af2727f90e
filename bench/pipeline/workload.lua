return {
  title = "a number through three spawned stages and channels of 64",
  unit = "ns",
  targets = { { "gmp.lua", "main.go", 1 } },
}
