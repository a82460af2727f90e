-- Raises heap_limit step by step, so that a pool's heaps run out of memory at many points.
local gmp = require "gmp"

gmp.config { on_error = function() end }
local function work(count)
  local group <close> = gmp.group { limit = 2 }
  local mutex, semaphore, once = gmp.mutex(), gmp.semaphore(1), gmp.once()
  for _ = 1, count do
    group:go(function()
      local _ <close> = mutex:lock()
      local _ <close> = semaphore:acquire()
      gmp.yield()
      return once:call(string.rep, "x", 100), {}
    end)
  end
  return { count }
end
local function attempt(fn, ...)
  local ok, err = pcall(fn, ...)
  assert(ok or not tostring(err):find "deadlock", err)
  return ok
end
local limit = 1000
repeat
  limit = limit + 300
  gmp.config { heap_limit = limit }
  local pool = gmp.pool {
    size = 2,
    init = function()
      return {}
    end,
  }
  attempt(gmp.offload, work, 10)
  local mapped = attempt(pool.map, pool, work, { 5, 10, 20 })
  attempt(pool.close, pool)
until mapped
assert(limit > 20000)
