local gmp = require "gmp"
local measure = require "measure"

local SIZE = 8192
local chunks, done = gmp.chan(16), gmp.chan()

gmp.spawn(function()
  local bytes = 0
  for chunk in chunks:iter() do
    bytes = bytes + #chunk
  end
  done:send(bytes)
end)

measure.time_each(200000, function(count)
  local source = ("x"):rep(2 * SIZE)
  for i = 1, count do
    chunks:send(source:sub(i % SIZE + 1, i % SIZE + SIZE))
  end
  chunks:close()
  assert(done:recv() == count * SIZE)
end)
