-- Classes made with pl.class, in the script and in a module.
local class = require "pl.class"

package.preload.zoo = function()
  local Animal = require "pl.class"()
  function Animal:_init(name)
    self.name = name
  end
  function Animal:__tostring()
    return self.name .. " says " .. self:speak()
  end
  local Dog = require "pl.class"(Animal)
  function Dog:_init(name, tricks)
    self:super(name)
    self.tricks = tricks
  end
  function Dog:speak()
    return ("woof"):rep(self.tricks)
  end
  return { Animal = Animal, Dog = Dog }
end
local zoo = require "zoo"

local heaps <close> = require("spec.support.across").open()

heaps:same(tostring, zoo.Dog("Rex", 2))
local dog = heaps:same(function(name)
  return zoo.Dog(name, 1)
end, "Fido")
assert(dog:is_a(zoo.Animal) and zoo.Dog:class_of(dog) and dog:speak() == "woof")

local Shape = class()
function Shape:_init(name)
  self.name = name
end
function Shape:describe()
  return ("%s of area %d"):format(self.name, self:area())
end

local Square = class(Shape)
function Square:_init(side)
  self:super "square"
  self.side = side
end
function Square:area()
  return self.side * self.side
end
function Square:grown()
  return Square(self.side + 1)
end

assert(heaps:same(Shape.describe, Square(3)) == "square of area 9")
local grown = heaps:same(function(square)
  return square:grown(), square:is_a(Shape)
end, Square(3))
assert(grown:is_a(Square) and grown:area() == 16)

function Square:area()
  return -self.side
end
assert(heaps:same(Shape.describe, Square(3)) == "square of area -3")

local Puppy = class(zoo.Dog)
function Puppy:speak()
  return self.tricks > 0 and "yip" or "..."
end
assert(heaps:same(function()
  return tostring(Puppy("Bit", 1))
end) == "Bit says yip")
