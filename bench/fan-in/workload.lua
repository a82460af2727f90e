return {
  title = "a line of a log, from 8 spawned writers to the main heap, on one channel of 256",
  unit = "ns",
  targets = { { "gmp.lua", "main.go", 1 } },
}
