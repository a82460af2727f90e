local gmp = require "gmp"
local measure = require "measure"

local SUBSCRIBERS = 2000
local topic, pool, ready, tasks = gmp.topic(), gmp.pool(), gmp.waitgroup(), {}

local function listen()
  local subscription <close>, sum = topic:subscribe(), 0
  ready:done()
  for record in subscription:iter() do
    sum = sum + record.id
  end
  return sum
end

ready:add(SUBSCRIBERS)
for i = 1, SUBSCRIBERS do
  tasks[i] = pool:go(listen)
end
ready:wait()

measure.time_each(10000 * SUBSCRIBERS, function(count)
  local records = count // SUBSCRIBERS
  for id = 1, records do
    topic:publish { id = id, room = "lobby", text = "hello, everybody" }
  end
  topic:close()
  for _, task in ipairs(tasks) do
    assert(task:wait() == records * (records + 1) // 2)
  end
end)
