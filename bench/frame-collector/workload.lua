return {
  title = "99th percentile of an 8 ms step, with 10,000 entities that each make garbage",
  unit = "ms",
  targets = { { "gmp.lua", "limit.lua", 1 } },
}
