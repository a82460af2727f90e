-- A class system with the shape of classic. The module is the root class, each class is the
-- metatable of its instances and of its subclasses, and metamethods are copied down.
local Root = {}
Root.__index = Root

function Root.__call(class, ...)
  local instance = setmetatable({}, class)
  instance:setup(...)
  return instance
end

function Root.derive(parent)
  local child = { parent = parent }
  for _, event in ipairs { "__call", "__tostring", "__add" } do
    child[event] = rawget(parent, event)
  end
  child.__index = child
  return setmetatable(child, parent)
end

function Root.is_a(value, wanted)
  local class = getmetatable(value)
  return class ~= nil and (class == wanted or Root.is_a(class, wanted))
end

return Root
