-- sieve.lua [COUNT]: prints the first COUNT primes (default 25).
-- Numbers flow down a chain of goroutines, one for each prime, which drops that prime's multiples.
local gmp = require "gmp"

local count = math.tointeger(tonumber(arg[1] or 25))
if not count or count < 0 then
  io.stderr:write "usage: sieve.lua [COUNT], where COUNT is a whole number such as 100\n"
  os.exit(1)
end

---@param output gmp.Chan
local function generate(output)
  for n = 2, math.maxinteger do
    output:send(n)
  end
end

---@param input gmp.Chan
---@param output gmp.Chan
---@param prime integer
local function filter(input, output, prime)
  for n in input:iter() do
    if n % prime ~= 0 then
      output:send(n)
    end
  end
end

local numbers = gmp.chan()
gmp.go(generate, numbers)
for _ = 1, count do
  local prime, survivors = numbers:recv(), gmp.chan()
  print(prime)
  gmp.go(filter, numbers, survivors, prime)
  numbers = survivors
end
