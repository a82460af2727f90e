return {
  title = "stream of 11-field tables between two heaps",
  unit = "ns",
  programs = { "gmp.lua", "cjson.lua" },
  targets = { { "gmp.lua", "cjson.lua", 4 } },
}
