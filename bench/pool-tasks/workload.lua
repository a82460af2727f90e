return {
  title = "a task submitted to a pool and waited for, in batches of 1,000",
  unit = "ns",
  targets = { { "gmp.lua", "limit.lua", 1 } },
}
