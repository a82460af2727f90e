local gmp = require "gmp"
local hrtime = require("luv").hrtime
local measure = require "measure"

local TABLES = 100000
local messages, worst = gmp.chan(1), {}

for round = 1, math.max(1, measure.scaled(9)) do
  gmp.offload(function()
    local list = {}
    for i = 1, TABLES do
      list[i] = { x = i, y = i }
    end
    messages:send(list)
  end)
  local received
  gmp.go(function()
    received = messages:recv()
  end)
  worst[round] = 0
  while not received do
    local start = hrtime()
    gmp.step(0.002)
    worst[round] = math.max(worst[round], (hrtime() - start) / 1e6)
  end
  assert(#received == TABLES)
end
table.sort(worst)
print(worst[(#worst + 1) // 2])
