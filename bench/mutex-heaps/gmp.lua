local gmp = require "gmp"
local measure = require "measure"

local HEAPS, GOROUTINES = 2, 50
local mutex, total = gmp.mutex(), gmp.atomic(0)

local function contend(each)
  local done = gmp.group()
  for _ = 1, GOROUTINES do
    done:go(function()
      for _ = 1, each do
        mutex:lock()
        total:add(1)
        mutex:unlock()
      end
    end)
  end
  done:wait()
end

measure.time_each(1000000, function(count)
  local done = gmp.chan()
  for _ = 1, HEAPS do
    gmp.spawn(function()
      contend(count // (HEAPS * GOROUTINES))
      done:send(true)
    end)
  end
  for _ = 1, HEAPS do
    done:recv()
  end
  assert(total:load() == count)
end)
