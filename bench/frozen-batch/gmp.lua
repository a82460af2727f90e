-- The table is made whole, frozen and dropped.
local gmp = require "gmp"
local orders = require "orders"

gmp.config { procs = 2 }
local pool <close> = gmp.pool { size = 2 }

orders.run(function()
  local customers = gmp.freeze(orders.load_customers(1, 1))
  collectgarbage()
  return customers
end, function(customers, batches)
  return pool:map(function(batch)
    return orders.total(batch, function(key)
      return customers[key]
    end)
  end, batches)
end)
