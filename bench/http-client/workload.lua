local support = require "spec.support"

--- Each client is given the URL of a server of its own.
---@param argv string[]
---@param env table
---@return number
local function measure(argv, env)
  local server <close> = support.server("bench/http-client/server.lua", { timeout = 300 })
  local options = { args = { "http://" .. server.address .. "/users/7" }, env = env, timeout = 300 }
  return assert(tonumber(support.succeeded(support.execute(argv, options))))
end

return {
  title = "HTTP client, its CPU per request with five headers, 50 at once",
  unit = "ns",
  programs = { "gmp.lua", "main.go" },
  measure = measure,
  targets = { { "gmp.lua", "main.go", 1 } },
}
