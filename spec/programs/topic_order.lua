-- Publishers in several heaps give up at random, while subscribers come and go. Those that stay
-- must all see exactly the publishes that succeeded, in one order.
local gmp = require "gmp"

local PUBLISHERS, MESSAGES = 3, 200
local topic, pool = gmp.topic(), gmp.pool { size = 3 }

local function listen(subscription, selects)
  local seen, idle = {}, gmp.chan()
  while true do
    local record
    if selects then
      record = select(2, gmp.select { idle, subscription })
    else
      record = subscription:recv()
    end
    if not record then
      return seen
    end
    seen[#seen + 1] = record.id
  end
end

local function publish(number, seed)
  math.randomseed(seed)
  for n = 1, MESSAGES do
    local record = { id = number * 1000 + n }
    if n % 2 == 0 then
      topic:publish(record)
    else
      repeat
      until topic:trypublish(record, math.random() * 1e-4)
    end
  end
end

local function visit()
  for round = 0, math.huge do
    local on_full = ({ "block", "drop", "close" })[round % 3 + 1]
    local subscription <close> = topic:subscribe { capacity = 1, on_full = on_full }
    if not subscription:recv() and on_full ~= "close" then
      return
    end
    gmp.yield()
  end
end

local listeners, publishers = {}, {}
for i = 1, 9 do
  local subscription = topic:subscribe { capacity = i }
  listeners[i] = i <= 2 and gmp.task(listen, subscription, i == 1)
    or pool:go(listen, subscription, i % 2 == 0)
end
local visitor = pool:go(visit)
for number = 1, PUBLISHERS do
  publishers[number] = pool:go(publish, number, math.random(0))
end
for _, publisher in ipairs(publishers) do
  publisher:wait()
end
topic:close()
visitor:wait()

local order, counts = listeners[1]:wait(), { 0, 0, 0 }
assert(#order == PUBLISHERS * MESSAGES)
for _, id in ipairs(order) do
  counts[id // 1000] = counts[id // 1000] + 1
  assert(id % 1000 == counts[id // 1000], "a publisher's own order is broken")
end
for _, listener in ipairs(listeners) do
  assert(table.concat(listener:wait(), " ") == table.concat(order, " "), "the orders differ")
end
