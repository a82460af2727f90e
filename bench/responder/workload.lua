return {
  title = "keep-alive responder, server CPU per request",
  unit = "ns",
  programs = { "gmp.lua", "gmp-pool.lua", "main.go", "luv.lua", "cqueues.lua", "epoll.c" },
  measure = require "bench.responder.drive"("requests", 100, 300000),
  targets = { { "gmp.lua", "main.go", 1.1 }, { "gmp.lua", "luv.lua", 1 } },
}
