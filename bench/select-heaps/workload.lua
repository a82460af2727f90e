return {
  title = "a select in the main heap over 8 spawned producers, on channels of 16",
  unit = "ns",
  targets = { { "gmp.lua", "main.go", 1 } },
}
