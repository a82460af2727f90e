return {
  title = "one TCP stream over loopback, per KiB",
  unit = "ns",
  targets = { { "gmp.lua", "main.go", 1 }, { "gmp-buffer.lua", "main.go", 1 } },
}
