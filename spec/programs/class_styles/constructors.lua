-- constructors.lua PLACE: a constructor does what no copy may, but only the sender calls it.
local defined = require("spec.support.classes").place(function()
  local last_id, everyone, defaults, log = 0, {}, { health = 10 }, io.tmpfile()
  local Unit = { population = 0 }
  Unit.__index = Unit

  function Unit.new(name)
    last_id = last_id + 1
    Unit.population = Unit.population + 1
    local unit = setmetatable({ id = last_id, name = name, health = defaults.health }, Unit)
    everyone[unit.id] = unit
    log:write(name, "\n")
    return unit
  end

  function Unit:describe()
    return ("%s %d has %d"):format(self.name, self.id, self.health)
  end

  return { Unit = Unit, everyone = everyone }
end)
local Unit = defined.Unit

local heaps <close> = require("spec.support.across").open()

local function describe(unit)
  return unit:describe(), unit
end
assert(heaps:same(describe, Unit.new "scout") == "scout 1 has 10")
assert(heaps:same(describe, Unit.new "archer") == "archer 2 has 10")
assert(heaps:same(Unit.describe, Unit.new "knight") == "knight 3 has 10")
assert(Unit.population == 3)
