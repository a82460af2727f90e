local gmp = require "gmp"
local measure = require "measure"

local count, start = measure.scaled(500), gmp.now()
for _ = 1, count do
  gmp.sleep(0.001)
end
print(((gmp.now() - start) / count - 0.001) * 1e9)
