local orders = require "orders"

orders.run(function()
  return orders.load_customers(1, 1)
end, function(customers, batches)
  local results = {}
  for _, batch in ipairs(batches) do
    results[batch] = orders.total(batch, function(key)
      return customers[key]
    end)
  end
  return results
end)
