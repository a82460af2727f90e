return {
  title = "The longest 2 ms step while a message of 100,000 tables arrives; median of 9 messages",
  unit = "ms",
  targets = { { "gmp.lua", "limit.lua", 1 } },
}
