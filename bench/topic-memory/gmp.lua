local gmp = require "gmp"
local measure = require "measure"

local SUBSCRIBERS, MESSAGES, SIZE = 2000, 64, 16 << 10
local topic, subscriptions, kept = gmp.topic(), {}, {}
for i = 1, SUBSCRIBERS do
  subscriptions[i], kept[i] = topic:subscribe { capacity = MESSAGES }, {}
end

-- Every subscriber keeps every message.
local function round(make)
  for n = 1, MESSAGES do
    topic:publish(make(n))
  end
  for i, subscription in ipairs(subscriptions) do
    for n = 1, MESSAGES do
      kept[i][n] = subscription:recv()
    end
  end
end

round(math.abs) -- The queues and lists reach their full size.
local before = measure.resident()
round(function(n)
  return string.char(n):rep(SIZE)
end)
print((measure.resident() - before) / MESSAGES)
assert(#kept[SUBSCRIBERS][MESSAGES] == SIZE)
