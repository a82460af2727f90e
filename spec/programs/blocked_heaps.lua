-- Fifty heaps block in a system call at once. Each loses its P, and their threads are reused and
-- then retired.
local gmp = require "gmp"

local probe = require "probe"
-- Each blocks until all have arrived, so they must overlap.
local function overlap(count)
  local arrived, group = gmp.waitgroup(), gmp.group()
  probe.set_gate(false)
  arrived:add(count)
  for _ = 1, count do
    group:spawn(function()
      arrived:done()
      probe.pass_gate()
    end)
  end
  arrived:wait()
  assert(gmp.offload(function()
    return "others go on"
  end))
  local threads = gmp.stats().threads
  probe.set_gate(true)
  group:wait()
  return threads
end
local first = overlap(50)
assert(first > 40 and gmp.stats().handoffs > 40)
assert(overlap(50) <= 55)
while gmp.stats().threads > 2 do
  gmp.sleep(0.05)
end
assert(gmp.offload(probe.block, 0))
