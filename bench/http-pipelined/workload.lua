local OURS, GO, NGINX = "../http/gmp.lua", "../http/main.go", "../http/nginx.lua"

return {
  title = "HTTP pipelined by 16, 100 connections, server CPU per request",
  unit = "ns",
  programs = { OURS, "../http/gmp-router.lua", GO, NGINX },
  measure = require "bench.responder.drive"("pipelined", 100, 800000),
  targets = { { OURS, GO, 3 } },
}
