-- A goroutine leak: each search takes the first answer, and leaves the slower mirror blocked.
local gmp = require "gmp"

local function ask(delay, answers)
  gmp.sleep(delay)
  answers:send(delay)
end

local function search()
  local answers = gmp.chan() -- The cure is gmp.chan(2): room for both answers.
  gmp.go(ask, 0.001, answers)
  gmp.go(ask, 0.002, answers)
  return answers:recv()
end

for _ = 1, 200 do
  search()
end
gmp.sleep "10ms"
io.write(gmp.dump())
