return {
  title = "a trivial run in a sandbox, or a trivial task in a pool, one at a time",
  unit = "ns",
  targets = { { "gmp.lua", "gmp-pool.lua", 0.5 } },
}
