-- inheritance.lua PLACE SYSTEM: classes of one of the systems in spec/support/classes/.
package.preload.new_class = arg[2] == "dictionary"
    and function()
      return require "spec.support.classes.dictionary"
    end
  or function()
    return function(_, parent)
      return (parent or require "spec.support.classes.prototype"):derive()
    end
  end

local defined = require("spec.support.classes").place(function()
  local new_class = require "new_class"
  local Point = new_class "Point"
  function Point:setup(x)
    self.x = x
  end
  function Point:moved(distance)
    return Point(self.x + distance)
  end
  function Point.__add(a, b)
    return Point(a.x + b.x)
  end
  function Point:__tostring()
    return "at " .. self.x
  end
  local static = rawget(Point, "static") or Point
  static.ORIGIN = 0

  local Pixel = new_class("Pixel", Point)
  function Pixel:setup(x, color)
    Point.setup(self, x)
    self.color = color
  end
  function Pixel:describe()
    return ("%s %s from %d"):format(self.color, self, Pixel.ORIGIN)
  end
  return { Point = Point, Pixel = Pixel }
end)
local Point, Pixel = defined.Point, defined.Pixel

local heaps <close> = require("spec.support.across").open()

local function describe(pixel)
  return pixel:describe()
end
assert(heaps:same(describe, Pixel(1, "red")) == "red at 1 from 0")

-- A method mentions its own class, and what it makes is an instance of the original.
local moved = heaps:same(function(point)
  return point:moved(2), point + point, point:is_a(Point), point:is_a(Pixel)
end, Point(1))
assert(moved.x == 3 and moved:is_a(Point) and not moved:is_a(Pixel))
assert(moved.class == Point(0).class)

local made, class = heaps:same(function()
  return Pixel(4, "blue"), Pixel
end)
assert(class == Pixel and made:is_a(Pixel) and made:is_a(Point) and made.class == Pixel(0).class)

local list = heaps:same(function(...)
  return { ... }
end, Point(1), Pixel(2, "green"))
assert(list[1]:is_a(Point) and list[2]:describe() == "green at 2 from 0")

-- A later subclass changes nothing that its parent's methods read.
local Marker = require "new_class"("Marker", Pixel)
function Marker:describe()
  return "marked " .. Pixel.describe(self)
end
assert(heaps:same(describe, Marker(5, "red")) == "marked red at 5 from 0")
assert(heaps:same(describe, Pixel(1, "red")) == "red at 1 from 0")

function Marker:describe()
  return "replaced " .. self.x
end
assert(heaps:same(describe, Marker(5, "red")) == "replaced 5")

if arg[1] == "script" then
  function Point:mirrored()
    return Point(-self.x)
  end
  assert(heaps:same(function(marker)
    return marker:mirrored().x
  end, Marker(5, "red")) == -5)
end
