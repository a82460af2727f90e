return {
  title = "how late a sleep of a millisecond ends",
  unit = "ns",
  targets = { { "gmp.lua", "main.go", 1 } },
}
