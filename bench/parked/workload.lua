return {
  title = "resident memory of a goroutine, with 1M parked on a channel",
  unit = "B",
  targets = { { "gmp.lua", "main.go", 2 } },
}
