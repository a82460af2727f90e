return {
  title = "one TCP stream over loopback, per KiB",
  unit = "ns",
  targets = { { "gmp.lua", "main.go", 1 } },
}
