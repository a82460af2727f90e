local describe = require "bench.common.orders_workload"

return describe("resident", "memory of frozen-batch while it works", "MB", 1)
