return {
  title = "a turn of a CPU-bound loop, in a goroutine, a sandbox or plain Lua",
  unit = "ns",
  targets = {
    { "gmp-go.lua", "plain.lua", 0.98 },
    { "gmp-spawn.lua", "plain.lua", 0.98 },
    { "gmp-sandbox.lua", "plain.lua", 0.98 },
  },
}
