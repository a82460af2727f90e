local gmp = require "gmp"
local measure = require "measure"

local CHANNELS = 2000
local pool <close> = gmp.pool()
local inboxes, readers = {}, {}

local function read(inbox)
  local sum = 0
  for record in inbox:iter() do
    sum = sum + record.id
  end
  return sum
end

for i = 1, CHANNELS do
  inboxes[i] = gmp.chan(16)
  readers[i] = pool:go(read, inboxes[i])
end

measure.time_each(600000, function(count)
  local rounds = count // CHANNELS
  for id = 1, rounds do
    local record = { id = id, user = "ada", text = "hello, everyone" }
    for _, inbox in ipairs(inboxes) do
      inbox:send(record)
    end
  end
  for i, inbox in ipairs(inboxes) do
    inbox:close()
    assert(readers[i]:wait() == rounds * (rounds + 1) // 2)
  end
end)
