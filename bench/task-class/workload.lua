return {
  title = "a pool task that mentions an unchanged class of 10,000 fields, beside one of 10",
  unit = "ns",
  targets = { { "gmp.lua", "small.lua", 0.5 } },
}
