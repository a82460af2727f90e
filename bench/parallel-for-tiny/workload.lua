return {
  title = "a parallel loop of 256 tiny jobs in C",
  unit = "ns",
  targets = { { "gmp.c", "plain.c", 0.95 } },
}
