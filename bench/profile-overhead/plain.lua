local gmp = require "gmp"
local measure = require "measure"

local CALLS = 21891 -- That fib(20) makes.

local function fib(n)
  return n < 2 and n or fib(n - 1) + fib(n - 2)
end

measure.time_each(40000000, function(count)
  gmp.run(function()
    for _ = 1, count // CALLS do
      assert(fib(20) == 6765)
    end
  end)
end)
