local drive = require "bench.responder.drive"

local OURS, GO = "../responder/gmp.lua", "../responder/main.go"

return {
  title = "memory per idle connection, at 10,000",
  unit = "B",
  programs = {
    OURS,
    "../responder/gmp-pool.lua",
    GO,
    "../responder/luv.lua",
    "../responder/cqueues.lua",
  },
  measure = drive("memory", 10000, 0),
  targets = { { OURS, GO, 2 } },
}
