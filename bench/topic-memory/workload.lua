return {
  title = "resident memory of a 16 KB message that 2,000 subscribers keep",
  unit = "B",
  targets = { { "gmp.lua", "limit.lua", 1 } },
}
