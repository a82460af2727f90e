local drive = require "bench.responder.drive"

local few, many = drive("requests", 100, 100000), drive("requests", 10000, 100000)

return {
  title = "server CPU per request at 10,000 mostly idle connections, over that at 100",
  unit = "x",
  programs = { "../responder/gmp.lua", "../responder/gmp-poll.lua", "../responder/main.go" },
  measure = function(argv, env)
    return many(argv, env) / few(argv, env)
  end,
  targets = {},
}
