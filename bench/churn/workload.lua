local drive = require "bench.responder.drive"

local OURS, GO = "../responder/gmp.lua", "../responder/main.go"

return {
  title = "a new connection for each request, server CPU",
  unit = "ns",
  programs = {
    OURS,
    "../responder/gmp-pool.lua",
    GO,
    "../responder/luv.lua",
    "../responder/cqueues.lua",
  },
  measure = drive("churn", 100, 30000),
  targets = { { OURS, GO, 1 } },
}
