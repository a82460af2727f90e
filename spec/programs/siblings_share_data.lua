-- Siblings work on shared tables for many slices at a time. None may be preempted, so the results
-- are those of plain coroutines.
local gmp = require "gmp"

gmp.config { slice = 0.001 }
local total, heap, seen, inbox = 0, {}, {}, gmp.chan(4)
for i = 1, 200 do
  seen[i .. ""] = i
end
local function work()
  local stop = os.clock() + 0.012
  while os.clock() < stop do
  end
  return 1
end
local function push(value)
  local i = #heap + 1
  while i > 1 and heap[i // 2] > value do
    heap[i] = heap[i // 2]
    work()
    i = i // 2
  end
  heap[i] = value
end
local group, box = gmp.group(), { n = 0 }
for id = 4, 1, -1 do
  group:go(function()
    total = total + work()
  end)
  group:go(push, id)
  group:go(function()
    local count = 0
    for key in pairs(seen) do
      count = count + 1
      if key == "7" then
        work()
      end
    end
    assert(count == 200)
    for i = 1, 100 do
      seen[i] = i
    end
    work()
    for i = 1, 100 do
      seen[i] = nil
    end
  end)
  group:go(function(t)
    t.n = t.n + work()
  end, box)
  inbox:send(box)
  group:go(function()
    local t = inbox:recv()
    t.n = t.n + work()
  end)
end
group:wait()
assert(total == 4 and box.n == 8)
for i = 2, 4 do
  assert(heap[i // 2] < heap[i])
end
assert(gmp.stats().preemptions == 0)
