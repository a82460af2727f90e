return {
  title = "a turn of a CPU-bound loop, in a goroutine or in plain Lua",
  unit = "ns",
  targets = { { "gmp-go.lua", "plain.lua", 0.98 }, { "gmp-spawn.lua", "plain.lua", 0.98 } },
}
