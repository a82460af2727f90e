local gmp = require "gmp"
local measure = require "measure"

local count, group, sleep = measure.scaled(100000), gmp.waitgroup(), gmp.sleep

local function sleeper()
  for _ = 1, 10 do
    sleep(0.01)
  end
  group:done()
end

local start = os.clock()
group:add(count)
for _ = 1, count do
  gmp.go(sleeper)
end
group:wait()
print((os.clock() - start) * 1000)
