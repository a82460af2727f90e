return {
  title = "a request's scope: a timeout, a group of three children and a join",
  unit = "ns",
  targets = { { "gmp.lua", "main.go", 2 } },
}
