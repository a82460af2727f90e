local describe = require "bench.common.orders_workload"

return describe("all", "time of frozen-batch, loading and freezing included", "ms", 1.7)
