-- A mutex that has crossed to another heap is thread-safe from then on.
local gmp = require "gmp"
local measure = require "measure"

local mutex = gmp.mutex()
gmp.offload(type, mutex)

measure.time_each(20000000, function(count)
  for _ = 1, count // 2 do
    mutex:lock()
    mutex:unlock()
  end
end)
assert(mutex:trylock())
