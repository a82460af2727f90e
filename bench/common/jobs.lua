-- CPU-bound work for Lua programs to compare.
local jobs = {}

local function fibonacci(n)
  return n < 2 and n or fibonacci(n - 1) + fibonacci(n - 2)
end

--- The `index`th of a series of jobs, of which the longest takes 29 times the shortest. Returns 1.
---@param index integer
---@return integer
function jobs.uneven(index)
  local n = 20 + index * 5 % 8
  assert(fibonacci(n) == math.floor(((1 + 5 ^ 0.5) / 2) ^ n / 5 ^ 0.5 + 0.5))
  return 1
end

--- A tight loop with no call in it.
---@param count integer
function jobs.loop(count)
  local sum = 0
  for n = 1, count do
    sum = sum + (n & 7)
  end
  assert(sum == count // 8 * 28)
end

return jobs
