return {
  title = "a job for one of 4 spawned workers between two unbuffered channels",
  unit = "ns",
  targets = { { "gmp.lua", "main.go", 1 } },
}
