-- Heaps submit to one pool at once, while it is waited for, canceled and closed.
local gmp = require "gmp"

local seed = tonumber(os.getenv "GMP_SEED") or os.time()
print("seed", seed)
math.randomseed(seed)

local function branch(pool, ends, depth, blocks)
  if depth > 0 then
    pool:go(branch, pool, ends, depth - 1, not blocks)
    pool:go(branch, pool, ends, depth - 1, blocks)
  end
  if blocks then
    gmp.yield()
  end
  ends:send(true)
end

-- A wait must not end between a task's end and the start of one that it added.
local function wait_sees_all(pool)
  local depth = math.random(0, 4)
  local ends = gmp.chan(64)
  pool:go(branch, pool, ends, depth, false)
  pool:wait()
  assert(#ends == (2 << depth) - 1)
end

-- Returns how many of its tasks returned. Each of the others was canceled or refused.
local function submit(pool, ran, count, drops)
  local tasks, returned = {}, 0
  for i = 1, count do
    local accepted, task = pcall(pool.go, pool, ran.trysend, ran, i)
    assert(accepted or task:find "closed pool", task)
    tasks[#tasks + 1] = accepted and task or nil
    if accepted and i % drops == 0 then
      task:cancel()
    end
  end
  for _, task in ipairs(tasks) do
    local ok, err = pcall(task.wait, task)
    assert(ok or gmp.canceled(err), err)
    returned = returned + (ok and 1 or 0)
  end
  return returned
end

local function race(pool, submitters, disturb)
  local ran, tasks, returned = gmp.chan(256), {}, 0
  for i = 1, 3 do
    tasks[i] = submitters:go(submit, pool, ran, math.random(40), math.random(2, 9))
  end
  local first = ran:recv(0.001) and 1 or 0
  disturb(pool)
  for _, task in ipairs(tasks) do
    returned = returned + task:wait()
  end
  pool:wait()
  assert(returned == first + #ran)
end

local submitters <close> = gmp.pool { size = 3 }
for _ = 1, tonumber((...)) do
  local pool = gmp.pool { size = math.random(4) }
  for _ = 1, 5 do
    wait_sees_all(pool)
    race(pool, submitters, pool.wait)
    race(pool, submitters, pool.cancel)
  end
  race(pool, submitters, pool.close)
end
repeat -- The workers of every closed pool end.
  gmp.sleep(0.001)
until gmp.stats().heaps <= 4
print "ok"
