-- closures.lua PLACE: objects that are tables of closures, which capture the object itself.
local defined = require("spec.support.classes").place(function()
  local function rectangle(width, height)
    local self = { width = width }
    function self.area()
      return self.width * height
    end
    function self.describe()
      return "area " .. self.area()
    end
    function self.me()
      return self
    end
    return self
  end

  local function counter()
    local count = 0
    return {
      next = function()
        count = count + 1
        return count
      end,
    }
  end

  return { rectangle = rectangle, counter = counter }
end)
local rectangle, counter = defined.rectangle, defined.counter

local heaps <close> = require("spec.support.across").open()

local function inspect(shape)
  return shape.describe(), shape.me() == shape
end
local shape = rectangle(2, 3)
assert(heaps:same(inspect, shape) == "area 6")
shape.width = 5
assert(heaps:same(inspect, shape) == "area 15")

local made = heaps.pool:run(rectangle, 4, 4)
made.width = 1
assert(made.me() == made and made.area() == 4)

-- The variable that changes belongs to an object that the task itself makes.
assert(heaps:same(function()
  local ids = counter()
  return ids.next() + ids.next()
end) == 3)
