-- The pool makes and freezes the table in shards, so that the plain form is never whole.
local gmp = require "gmp"
local orders = require "orders"

local SHARDS <const> = 64

gmp.config { procs = 2 }
local pool <close> = gmp.pool { size = 2 }

orders.run(function()
  local numbers = {}
  for shard = 1, SHARDS do
    numbers[shard] = shard
  end
  return gmp.freeze(pool:map(function(shard)
    return gmp.freeze(orders.load_customers(shard, SHARDS))
  end, numbers))
end, function(shards, batches)
  return pool:map(function(batch)
    return orders.total(batch, function(key)
      return shards[tonumber(key:sub(2)) % SHARDS + 1][key]
    end)
  end, batches)
end)
