local drive = require "bench.responder.drive"

local OURS, GO = "../responder/gmp.lua", "../responder/main.go"

return {
  title = "10,000 connections of which 50 are busy, server CPU per request",
  unit = "ns",
  programs = {
    OURS,
    "../responder/gmp-poll.lua",
    GO,
    "../responder/luv.lua",
    "../responder/cqueues.lua",
  },
  measure = drive("requests", 10000, 100000),
  targets = { { OURS, GO, 1 } },
}
