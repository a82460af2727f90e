return {
  title = "resident memory of a goroutine, with 1M parked across a pool",
  unit = "B",
  programs = { "gmp.lua", "../parked/main.go" },
  targets = { { "gmp.lua", "../parked/main.go", 1 } },
}
