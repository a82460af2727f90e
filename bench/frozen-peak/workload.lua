local describe = require "bench.common.orders_workload"

return describe("peak", "peak memory of frozen-batch, loading included", "MB", 1)
