return {
  title = "a new heap started and finished, one at a time",
  unit = "ns",
  targets = { { "gmp.lua", "pthread.c", 1 } },
}
