-- Fifty heaps block in a system call at once. Each loses its P, and their threads are reused and
-- then retired.
local gmp = require "gmp"

local probe = require "probe"
-- Each blocks until all have arrived, so they must overlap.
local function overlap(count)
  local arrived, group, gate = gmp.waitgroup(), gmp.group(), os.tmpname()
  assert(os.remove(gate) and os.execute("mkfifo " .. gate))
  arrived:add(count)
  for _ = 1, count do
    group:spawn(function()
      arrived:done()
      assert(io.open(gate)):close()
    end)
  end
  arrived:wait()
  assert(gmp.offload(function()
    return "others go on"
  end))
  local threads = gmp.stats().threads
  local writer = assert(io.open(gate, "r+"))
  group:wait()
  writer:close()
  os.remove(gate)
  return threads
end
local first = overlap(50)
assert(first > 40 and gmp.stats().handoffs > 40)
assert(overlap(50) <= 55)
while gmp.stats().threads > 2 do
  gmp.sleep(0.05)
end
assert(gmp.offload(probe.block, 0))
