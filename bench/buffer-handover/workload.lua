return {
  title = "handing a 64 MiB buffer to another heap, and its reply",
  unit = "ns",
  targets = { { "gmp.lua", "limit.lua", 1 } },
}
