local gmp = require "gmp"
local measure = require "measure"

local count, gate, arrived = measure.scaled(1000000), gmp.chan(), gmp.waitgroup()

local function wait()
  arrived:done()
  gate:recv()
end

local before = measure.resident()
local pool = gmp.pool()
arrived:add(count)
for _ = 1, count do
  pool:go(wait)
end
arrived:wait()
print((measure.resident() - before) / count)
os.exit(true)
