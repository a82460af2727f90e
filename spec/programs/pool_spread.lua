-- pool_spread.lua CASE: 200 tasks that block go evenly to two heaps, unless one of them is busy.
local gmp = require "gmp"

local case = ...
local heaps, places = gmp.atomic(), gmp.chan(200)
-- Under a sanitizer, each task takes longer to start.
gmp.config { procs = 2, slice = case == "unblocked" and "1s" or "50ms" }

-- Only the second heap is slow to load this.
package.preload.slow = function()
  gmp.sleep(gmp.state() == 2 and "20ms" or 0)
  return {
    run = function(fn)
      fn()
    end,
  }
end

local function init()
  local number = heaps:add(1)
  gmp.sleep(case == "slow init" and number == 2 and "20ms" or 0)
  return number
end

local function stay()
  places:send(gmp.state())
  gmp.sleep(100)
end

local began = gmp.now()
local pool = gmp.pool { size = 2, init = init }
local is_busy = case == "spinning" or case == "blocked"
local busy_heap = 0
if is_busy then
  pool:go(function()
    local block = require("probe").block
    places:send(gmp.state())
    if case == "blocked" then
      block(600)
    end
    while block do -- It has called `require`, so it is not preempted.
    end
  end)
  busy_heap = places:recv()
end

-- A heap is found blocked during the first tasks. For the rest it is runnable but stays away from
-- the queue, as if the system kept it from running.
local blocking, unblocked = gmp.chan(), gmp.chan()
if case == "unblocked" then
  pool:each(os.time)
  pool:go(function()
    local block = require("probe").block
    blocking:close()
    block(0.03)
    unblocked:close()
    local deadline = gmp.now() + 0.03
    while gmp.now() < deadline do
    end
  end)
  blocking:recv()
end

local counts = { 0, 0 }
for i = 1, 200 do
  pool:go(case == "slow module" and require("slow").run or pcall, stay)
  if case == "unblocked" and i == 8 then
    unblocked:recv()
  end
end
for _ = 1, 200 do
  local place = places:recv()
  counts[place] = counts[place] + 1
end
-- No heap is waited for longer than a second.
local even = math.min(counts[1], counts[2]) >= 85 or gmp.now() - began >= 1
assert(is_busy and counts[busy_heap] <= 10 or not is_busy and even, table.concat(counts, " "))
os.exit(0)
