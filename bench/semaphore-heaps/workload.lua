return {
  title = "a semaphore of 8 that 100 tasks in a pool hold across a yield",
  unit = "ns",
  targets = { { "gmp.lua", "main.go", 1 } },
}
