-- A deadlock: two transfers lock the same accounts in opposite orders.
local gmp = require "gmp"

local function transfer(name, from, to)
  gmp.name(name)
  local _ <close> = from:lock() -- The cure is to lock accounts in one agreed order.
  gmp.sleep "1ms"
  local _ <close> = to:lock()
end

local alice, bob, group = gmp.mutex(), gmp.mutex(), gmp.group()
group:go(transfer, "alice to bob", alice, bob)
group:go(transfer, "bob to alice", bob, alice)
group:wait()
