local support = require "spec.support"

---@param argv string[]
---@param env table
---@return number
local function measure(argv, env)
  local options = { env = env, timeout = 300 }
  local is_server = argv[#argv]:find "gmp%.lua$"
  local server <close> = is_server and support.server(argv[#argv], options)
  argv = server and { support.lua, "bench/idle-websocket/load.lua", server.address } or argv
  return assert(tonumber(support.succeeded(support.execute(argv, options))))
end

return {
  title = "server's memory per idle WebSocket, at 10,000",
  unit = "B",
  programs = { "gmp.lua", "limit.lua" },
  measure = measure,
  targets = { { "gmp.lua", "limit.lua", 1 } },
}
