-- block_under_frame.lua EXPRESSION: the main goroutine, siblings and goroutines of another heap
-- block in an expression that calls `block`. More of them wait at once than can keep a C stack, so
-- both ways of parking are used.
local gmp = require "gmp"

local function keep(call, block)
  local value
  call(function()
    value = value or block()
    return value
  end)
  return value
end

local source = ("local gmp, keep = ...; return function(block) return %s end"):format(...)
local under_frame = assert(load(source))(gmp, keep)

local function scenario()
  local count, numbers, results = 150, gmp.chan(), gmp.chan()
  local function block()
    gmp.sleep(1e-4)
    return select(2, gmp.select { gmp.chan(), numbers })
  end
  for _ = 1, count do
    gmp.go(function()
      results:send(under_frame(block))
    end)
  end
  gmp.go(function()
    gmp.sleep(1e-3)
    collectgarbage()
    for n = 1, count + 1 do
      numbers:send(n)
    end
  end)
  local sum = under_frame(block)
  for _ = 1, count do
    sum = sum + results:recv()
  end
  assert(sum == (count + 1) * (count + 2) // 2)
end

scenario()
gmp.offload(scenario)
