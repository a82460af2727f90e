-- A class system with the shape of middleclass. A class is not the metatable of its instances and
-- has no `__index` field: its methods go, through `__newindex`, into a separate dictionary. It has
-- a `static` table and a weak set of `subclasses`, and each instance has a plain field `class`.
local function spread(class, key, value)
  class.dictionary[key] = value
  for child in pairs(class.subclasses) do
    if child.declared[key] == nil then
      spread(child, key, value)
    end
  end
end

local function declare(class, key, value)
  class.declared[key] = value
  spread(class, key, value)
end

local function construct(class, ...)
  local instance = setmetatable({ class = class }, class.dictionary)
  instance:setup(...)
  return instance
end

local function is_a(instance, wanted)
  local class = instance.class
  while class and class ~= wanted do
    class = rawget(class, "parent")
  end
  return class ~= nil
end

local function define(name, parent)
  local dictionary, static = { is_a = is_a }, {}
  local class = { name = name, parent = parent, dictionary = dictionary, static = static }
  class.declared, class.subclasses = {}, setmetatable({}, { __mode = "k" })
  if parent then
    parent.subclasses[class] = true
    for key, value in pairs(parent.dictionary) do
      dictionary[key] = value
    end
  end
  dictionary.__index = dictionary
  setmetatable(static, {
    __index = function(_, key)
      return dictionary[key] or parent and parent.static[key]
    end,
  })
  return setmetatable(class, { __index = static, __newindex = declare, __call = construct })
end

return setmetatable({ define = define }, {
  __call = function(_, name, parent)
    return define(name, parent)
  end,
})
