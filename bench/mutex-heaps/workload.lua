return {
  title = "a mutex that 100 goroutines in two heaps contend for, beside Go on 2 Ps",
  unit = "ns",
  targets = { { "gmp.lua", "main.go", 0.5 } },
}
