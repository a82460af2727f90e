return {
  title = "one operation on an uncontended mutex, beside a call of an empty Lua method",
  unit = "ns",
  targets = {
    { "gmp.lua", "method.lua", 0.5 },
    { "gmp-guard.lua", "method.lua", 0.5 },
    { "gmp-shared.lua", "method.lua", 0.5 },
  },
}
