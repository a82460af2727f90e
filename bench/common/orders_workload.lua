-- Describes a workload that takes another figure from the programs of frozen-batch.
local support = require "spec.support"

local OURS = { "../frozen-batch/gmp.lua", "../frozen-batch/gmp-shards.lua" }
local PLAIN = "../frozen-batch/plain.lua"

return function(figure, title, unit, ratio)
  return {
    title = title,
    unit = unit,
    programs = { OURS[1], OURS[2], PLAIN },
    measure = function(argv, env)
      env.BENCH_FIGURE = figure
      return tonumber(support.succeeded(support.execute(argv, { env = env, timeout = 300 })))
    end,
    targets = { { OURS[1], PLAIN, ratio }, { OURS[2], PLAIN, ratio } },
  }
end
