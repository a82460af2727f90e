-- Saves the coroutine functions in each way that a library might, and only then loads gmp.
local function spin()
  while true do
  end
end

local function as_upvalue()
  local wrap = coroutine.wrap
  return function(f)
    wrap(f)()
  end
end

local saved_print = print
local wrap, library = coroutine.wrap, { resume = coroutine.resume }
local ways = { upvalue = as_upvalue(), made_earlier = coroutine.wrap(spin) }
local calls, standard = 0, coroutine.resume
rawset(coroutine, "resume", function(...) -- As a debugger does.
  calls = calls + 1
  return standard(...)
end)

local gmp = require "gmp"

function ways.local_variable(f)
  wrap(f)()
end

function ways.field(f)
  error(select(2, library.resume(coroutine.create(f))), 0)
end

function ways.wrapper(f)
  error(select(2, coroutine.resume(coroutine.create(f))), 0)
end

for name, way in pairs(ways) do
  assert(gmp.run(gmp.timeout, 0.001, way, spin) == false, name)
end
assert(calls == 1 and wrap == coroutine.wrap and saved_print == print)
