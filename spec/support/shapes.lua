-- A module with state, a function, a class and a plain table, for values to be sent from.
local shapes = { defaults = { sides = 4 } }
local made = { count = 0 }

local Square = {}
Square.__index = Square
shapes.Square = Square

function Square:area()
  return self.side * self.side
end

function shapes.square(side)
  made.count = made.count + 1
  return setmetatable({ side = side }, Square)
end

function shapes.made()
  return made.count
end

return shapes
