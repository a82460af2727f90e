return {
  title = "a parallel loop of 256 large jobs in C",
  unit = "ns",
  targets = { { "gmp.c", "plain.c", 1.8 } },
}
