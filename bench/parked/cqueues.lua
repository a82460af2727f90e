local condition = require "cqueues.condition"
local cqueues = require "cqueues"
local measure = require "measure"

local count, loop, gate, arrived = measure.scaled(1000000), cqueues.new(), condition.new(), 0

local function wait()
  arrived = arrived + 1
  gate:wait()
end

local before = measure.resident()
for _ = 1, count do
  loop:wrap(wait)
end
while arrived < count do
  assert(loop:step(0))
end
print((measure.resident() - before) / count)
os.exit(true)
