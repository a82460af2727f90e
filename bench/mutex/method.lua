local measure = require "measure"

local Mutex = {}
Mutex.__index = Mutex
function Mutex.lock() end
function Mutex.unlock() end

local mutex = setmetatable({}, Mutex)

measure.time_each(20000000, function(count)
  for _ = 1, count // 2 do
    mutex:lock()
    mutex:unlock()
  end
end)
