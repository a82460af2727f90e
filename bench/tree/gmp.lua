local gmp = require "gmp"
local measure = require "measure"

local chan, go = gmp.chan, gmp.go

local function node(parent, first, leaves)
  if leaves == 1 then
    parent:send(first)
    return
  end
  local children, share, sum = chan(10), leaves // 10, 0
  for child = 0, 9 do
    go(node, children, first + child * share, share)
  end
  for _ = 1, 10 do
    sum = sum + children:recv()
  end
  parent:send(sum)
end

measure.time_each(1000000, function(leaves)
  local root = chan(1)
  go(node, root, 0, leaves)
  assert(root:recv() == leaves * (leaves - 1) // 2)
end)
