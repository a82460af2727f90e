return {
  title = "a message through a select over 4 unbuffered producers",
  unit = "ns",
  targets = { { "gmp.lua", "main.go", 2 }, { "gmp.c", "main.go", 3 } },
}
