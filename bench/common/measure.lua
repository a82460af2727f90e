-- What the Lua programs of the workloads share. measure.go and measure.h do the same for Go and C.
local function gmp_nanoseconds()
  return require("gmp").now() * 1e9
end

local hrtime = os.getenv "BENCH_WINE" and gmp_nanoseconds or require("luv").hrtime

local measure = {}

--- `count`, or less under `bench/run --quick`.
---@param count integer
---@return integer
function measure.scaled(count)
  return math.ceil(count * tonumber(os.getenv "BENCH_SCALE" or 1))
end

--- Calls `fn(count)` with `count` scaled, and prints the real nanoseconds that it took for each.
---@param count integer
---@param fn fun(count: integer)
function measure.time_each(count, fn)
  count = measure.scaled(count)
  local start = hrtime()
  fn(count)
  print((hrtime() - start) / count)
end

--- The bytes of this process that are in memory.
---@return integer
function measure.resident()
  local status <close> = assert(io.open "/proc/self/status")
  return status:read("a"):match "VmRSS:%s*(%d+)" * 1024
end

--- The most bytes of this process that have ever been in memory.
---@return integer
function measure.peak_resident()
  local status <close> = assert(io.open "/proc/self/status")
  return status:read("a"):match "VmHWM:%s*(%d+)" * 1024
end

return measure
