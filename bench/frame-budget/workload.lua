return {
  title = "99th percentile of a 2 ms step, with 10,000 entities and one preemptible runaway",
  unit = "ms",
  targets = { { "gmp.lua", "limit.lua", 1 }, { "gmp-garbage.lua", "limit.lua", 1 } },
}
