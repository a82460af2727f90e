-- Two heaps queue tasks while both of a pool's heaps are taken, and then one of those comes free.
local gmp = require "gmp"

local COUNT = 50
local pool, begun, is_queued = gmp.pool { size = 2 }, gmp.chan(2 * COUNT), gmp.atomic()

local function occupy(stays)
  local block = require("probe").block
  begun:send(true)
  repeat
    block(stays and 600 or 0.001)
  until is_queued:load() == 1
end

local function submit(name)
  for i = 1, COUNT do
    pool:go(begun.send, begun, { name = name, number = i })
  end
end

gmp.config { slice = "1m" } -- So that neither heap gives way to its worker.
for _, stays in ipairs { true, false } do
  pool:go(occupy, stays)
  begun:recv()
end
submit "main"
gmp.offload(submit, "other") -- Its heap is the third, and so has another lane than the main heap.
is_queued:add(1)

local last = { main = 0, other = 0 }
for _ = 1, 2 * COUNT do
  local task = begun:recv()
  assert(task.number == last[task.name] + 1, "out of order")
  last[task.name] = task.number
  assert(math.abs(last.main - last.other) <= 1, "no turns")
end
os.exit(0)
