-- records.lua PLACE: what Teal makes of records. A record is a plain table of functions and nested
-- records, with no `__index` field, and one that only declares fields is empty.
local defined = require("spec.support.classes").place(function()
  local Options = {}
  local Account = { Entry = {}, Limits = {} }

  function Account.Entry.new(amount)
    return setmetatable({ amount = amount }, { __index = Account.Entry })
  end
  function Account.Entry:signed()
    return ("%+d"):format(self.amount)
  end

  function Account.new(owner)
    return setmetatable({ owner = owner, entries = {} }, { __index = Account })
  end
  function Account:add(amount)
    table.insert(self.entries, Account.Entry.new(amount))
    return self
  end
  function Account:statement()
    local parts = { self.owner }
    for _, entry in ipairs(self.entries) do
      table.insert(parts, entry:signed())
    end
    return table.concat(parts, " ")
  end

  local Vector = {}
  local vector_metatable = { __index = Vector }
  function Vector.new(x)
    return setmetatable({ x = x }, vector_metatable)
  end
  function Vector:doubled()
    return Vector.new(2 * self.x)
  end

  return { Account = Account, Options = Options, Vector = Vector }
end)
local Account, Options, Vector = defined.Account, defined.Options, defined.Vector

local heaps <close> = require("spec.support.across").open()

local function statement(account)
  return account:statement()
end
assert(heaps:same(statement, Account.new("Ann"):add(5):add(-2)) == "Ann +5 -2")

local function open(owner)
  return Account.new(owner):add(7)
end
assert(heaps:same(function(owner)
  return open(owner):statement()
end, "Bob") == "Bob +7")

-- Each instance has a metatable of its own, which leads to the original record.
local account = heaps.pool:run(open, "Cy")
assert(getmetatable(account).__index == Account and account:add(1):statement() == "Cy +7 +1")

assert(heaps:same(function()
  return setmetatable({ depth = 2 }, { __index = Options }).depth
end) == 2)

assert(heaps:same(function(vector)
  return vector:doubled():doubled().x
end, Vector.new(1)) == 4)
assert(heaps.pool:run(Vector.doubled, Vector.new(2)):doubled().x == 8)

if arg[1] == "script" then
  function Account.Entry:signed()
    return ("(%d)"):format(self.amount)
  end
  assert(heaps:same(statement, Account.new("Ann"):add(5)) == "Ann (5)")
end
