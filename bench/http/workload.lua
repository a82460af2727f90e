return {
  title = "HTTP with keep-alive, 100 connections, server CPU per request",
  unit = "ns",
  measure = require "bench.responder.drive"("http", 100, 300000),
  targets = { { "gmp.lua", "main.go", 1.6 }, { "gmp.lua", "nginx.lua", 1 } },
}
