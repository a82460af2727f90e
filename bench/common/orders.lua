-- A batch job: parsing lines of orders, and joining each with a table of a million customers.
local hrtime = require("luv").hrtime
local measure = require "measure"

local orders = {}

local CUSTOMERS = measure.scaled(1000000)
local BATCHES, PER_BATCH = 200, measure.scaled(10000)
local REGIONS = { "north", "south", "east", "west" }

local function customer_of(order)
  return order * 611953 % CUSTOMERS + 1
end

--- One of `count` shards of the customers, by key: those whose number leaves `shard - 1`.
---@param shard integer
---@param count integer
---@return table<string, table>
function orders.load_customers(shard, count)
  local customers = {}
  for id = shard == 1 and count or shard - 1, CUSTOMERS, count do
    customers["c" .. id] =
      { id = id, name = "customer " .. id, region = REGIONS[id % 4 + 1], discount = id % 20 / 100 }
  end
  return customers
end

--- The sales of one batch, by region. Its orders are spread over all the customers.
---@param batch integer
---@param find fun(key: string): table
---@return table<string, number>
function orders.total(batch, find)
  local sales = { north = 0, south = 0, east = 0, west = 0 }
  for order = (batch - 1) * PER_BATCH + 1, batch * PER_BATCH do
    local line = ("%d,c%d,%d"):format(order, customer_of(order), order % 100)
    local key, amount = line:match "^%d+,(%w+),(%d+)$"
    local customer = find(key)
    local region = customer.region
    sales[region] = sales[region] + tonumber(amount) * (1 - customer.discount)
  end
  return sales
end

local function check(results)
  local sum, expected = 0, 0
  for _, sales in ipairs(results) do
    sum = sum + sales.north + sales.south + sales.east + sales.west
  end
  for order = 1, BATCHES * PER_BATCH do
    expected = expected + order % 100 * (1 - customer_of(order) % 20 / 100)
  end
  assert(math.abs(sum / expected - 1) < 1e-9)
end

--- Calls `job` with the result of `load` and a list of batches, and checks the list that it
--- returns. Prints the figure that BENCH_FIGURE names: the milliseconds of the `job`, or in `all`;
--- or the megabytes that are `resident` at the end, or at the `peak`.
---@param load fun(): table
---@param job fun(customers: table, batches: integer[]): table[]
function orders.run(load, job)
  local batches = {}
  for batch = 1, BATCHES do
    batches[batch] = batch
  end
  local start = hrtime()
  local customers = load()
  local loaded = hrtime()
  local results = job(customers, batches)
  local figures = {
    job = (hrtime() - loaded) / 1e6,
    all = (hrtime() - start) / 1e6,
    resident = measure.resident() / 1e6,
    peak = measure.peak_resident() / 1e6,
  }
  check(results)
  print(figures[os.getenv "BENCH_FIGURE" or "job"])
end

return orders
