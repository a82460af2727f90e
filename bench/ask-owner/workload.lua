return {
  title = "100 callers ask one owner, each time with a small table and a new reply channel",
  unit = "ns",
  targets = { { "gmp.lua", "main.go", 0.5 }, { "gmp-one-heap.lua", "main.go", 0.75 } },
}
