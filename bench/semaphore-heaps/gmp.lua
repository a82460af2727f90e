local gmp = require "gmp"
local measure = require "measure"

local TASKS = 100
local pool <close> = gmp.pool()
local permits, total = gmp.semaphore(8), gmp.atomic(0)

local function work(times)
  for _ = 1, times do
    local _ <close> = permits:acquire()
    gmp.yield()
    total:add(1)
  end
end

measure.time_each(500000, function(count)
  for _ = 1, TASKS do
    pool:go(work, count // TASKS)
  end
  pool:wait()
  assert(total:load() == count // TASKS * TASKS)
end)
