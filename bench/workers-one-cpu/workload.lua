local support = require "spec.support"

return {
  title = "the same workers, with the process confined to one CPU",
  unit = "ns",
  programs = { "../workers/gmp.lua", "../workers/main.go" },
  targets = { { "../workers/gmp.lua", "../workers/main.go", 0.25 } },
  measure = function(argv, env)
    local status <close> = assert(io.open "/proc/self/status")
    local cpu = status:read("a"):match "Cpus_allowed_list:%s*(%d+)"
    local confined = { "taskset", "--cpu-list", cpu, table.unpack(argv) }
    return assert(tonumber(support.succeeded(support.execute(confined, { env = env }))))
  end,
}
