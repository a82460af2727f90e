return {
  title = "reading a frozen table of 1,000 numbers by string key, beside a plain table",
  unit = "ns",
  programs = { "gmp.lua", "plain.lua" },
  targets = { { "gmp.lua", "plain.lua", 0.333 } },
}
