-- start_order.lua: grows random families of goroutines beside busy ones, with and without steps,
-- and checks that each goroutine's children start in the order in which it started them.
local gmp = require "gmp"

local ping, left, unstarted = gmp.chan(), 0, 0
for _ = 1, 3 do
  gmp.go(function()
    while true do
      gmp.select { ping, { ping, true } }
    end
  end)
end

local function member(family, number, pause)
  if number ~= family.started + 1 then
    io.stderr:write("child ", number, " started after child ", family.started, "\n")
    os.exit(1)
  end
  family.started, unstarted = number, unstarted - 1
  local own = { started = 0 }
  for child = 1, math.random(50) == 1 and math.random(3000) or math.random(0, 3) do
    if left == 0 then
      break
    end
    left, unstarted = left - 1, unstarted + 1
    gmp.go(member, own, child)
    if math.random(100) == 1 then
      (pause or gmp.sleep)(1e-9)
    end
  end
end

for round = 1, 40 do
  left, unstarted = 5000, unstarted + 1
  member({ started = 0 }, 1, round % 2 == 0 and gmp.step or nil)
  local own = { started = 0 }
  for child = 1, 200 do
    unstarted = unstarted + 1
    gmp.go(member, own, child)
    if child % 70 == 0 then
      (round % 2 == 0 and gmp.step or gmp.sleep)(1e-9)
    end
  end
  while unstarted > 0 do
    gmp.sleep(1e-9)
  end
end
