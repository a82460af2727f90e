-- Producers and consumers in several heaps use one channel, with timeouts so short that they race
-- with the hand-over. Each message must arrive once, in its producer's order.
local gmp = require "gmp"

gmp.config { procs = 4 }
local PRODUCERS, CONSUMERS, COUNT = 3, 3, 2000
for _, capacity in ipairs { 0, 4 } do
  local ch, sent, received = gmp.chan(capacity), gmp.chan(), gmp.chan()
  for producer = 1, PRODUCERS do
    gmp.spawn(function()
      for n = 1, COUNT do
        repeat
        until ch:trysend({ producer, n }, n % 3 * 1e-5)
      end
      sent:send(true)
    end)
  end
  for _ = 1, CONSUMERS do
    gmp.spawn(function()
      local last, keys = {}, {}
      repeat
        local message, why = ch:recv(2e-5)
        if message then
          local producer, n = message[1], message[2]
          assert(n > (last[producer] or 0), "out of order")
          last[producer], keys[#keys + 1] = n, producer * COUNT + n
        end
      until why == "closed"
      received:send(keys)
    end)
  end
  for _ = 1, PRODUCERS do
    sent:recv()
  end
  ch:close()
  local seen, total = {}, 0
  for _ = 1, CONSUMERS do
    for _, key in ipairs(received:recv()) do
      assert(not seen[key], "repeated")
      seen[key], total = true, total + 1
    end
  end
  assert(total == PRODUCERS * COUNT, "lost")
end
