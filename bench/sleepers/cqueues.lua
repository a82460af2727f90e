local cqueues = require "cqueues"
local measure = require "measure"

local loop, sleep = cqueues.new(), cqueues.sleep

local function sleeper()
  for _ = 1, 10 do
    sleep(0.01)
  end
end

local start = os.clock()
for _ = 1, measure.scaled(100000) do
  loop:wrap(sleeper)
end
assert(loop:loop())
print((os.clock() - start) * 1000)
