-- Times a pool task that mentions an unchanged class with a given number of fields.
local gmp = require "gmp"
local measure = require "measure"

---@param fields integer
return function(fields)
  local Class = {}
  Class.__index = Class
  for i = 1, fields do
    Class["field" .. i] = i
  end

  local function read(object)
    return object.n + object.field7
  end

  local pool <close> = gmp.pool { size = 1 }
  local object = setmetatable({ n = 0 }, Class)
  assert(pool:run(read, object) == 7)
  measure.time_each(20000, function(count)
    for n = 1, count do
      object.n = n
      assert(pool:run(read, object) == n + 7)
    end
  end)
end
