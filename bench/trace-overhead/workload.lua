return {
  title = "keep-alive responder while recording, server CPU per request",
  unit = "ns",
  programs = { "../responder/gmp.lua", "traced.lua", "profiled.lua" },
  measure = require "bench.responder.drive"("requests", 100, 300000),
  targets = {
    { "traced.lua", "../responder/gmp.lua", 0.91 },
    { "profiled.lua", "../responder/gmp.lua", 0.97 },
  },
}
