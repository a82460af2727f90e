return {
  title = "CPU time of 100,000 goroutines that each sleep 10 ms ten times",
  unit = "ms",
  targets = { { "gmp.lua", "main.go", 2 } },
}
