return {
  title = "waking one of 5,000 entities for a frame",
  unit = "ns",
  targets = { { "gmp.lua", "coroutines.lua", 1 }, { "gmp-sleep.lua", "coroutines-sleep.lua", 1 } },
}
