return {
  title = "a line of a log read by fs.lines, beside io.lines",
  unit = "ns",
  targets = { { "gmp.lua", "plain.lua", 1.5 } },
}
