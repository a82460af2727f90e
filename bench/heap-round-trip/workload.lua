return {
  title = "a round trip between the main heap and a spawned one",
  unit = "ns",
  targets = { { "gmp.lua", "condvar.c", 10 } },
}
