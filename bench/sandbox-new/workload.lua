return {
  title = "a sandbox made and closed, or a plain heap started and finished",
  unit = "ns",
  programs = { "gmp.lua", "../spawn/gmp.lua" },
  targets = { { "gmp.lua", "../spawn/gmp.lua", 0.5 } },
}
