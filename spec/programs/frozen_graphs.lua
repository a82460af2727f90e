-- Freezes random graphs of tables, and compares each with its frozen form and with that thawed.
local gmp = require "gmp"

local makers = {
  function()
    return math.random(12)
  end,
  function()
    return math.random(0) >> math.random(0, 63)
  end,
  math.random,
  function()
    return math.random(2) == 1
  end,
  function()
    return ("k"):rep(math.random(0, 20)) .. math.random(4)
  end,
}

-- Each table has its number under `id`, which no other key is.
local function make_graph(count)
  local tables = {}
  local function any()
    local maker = makers[math.random(#makers + 1)]
    if maker then
      return maker()
    end
    return tables[math.random(count)]
  end
  for id = 1, count do
    tables[id] = { id = id }
  end
  for _, t in ipairs(tables) do
    for index = 1, math.random(0, 1) * math.random(10) do
      t[index] = any()
    end
    for _ = 1, math.random(0, 1 << math.random(0, 6)) do
      t[any()] = any()
    end
    t[math.random(10)] = nil
  end
  return tables
end

local function compare(tables, copies)
  local function counterpart(value)
    return type(value) == "table" and copies[value.id] or value
  end
  for id, t in ipairs(tables) do
    local copy, entries = copies[id], {}
    for key, value in pairs(copy) do
      assert(entries[key] == nil, "a key came twice")
      entries[key] = value
    end
    for key, value in pairs(t) do
      assert(rawequal(copy[counterpart(key)], counterpart(value)))
      assert(rawequal(entries[counterpart(key)], counterpart(value)))
      entries[counterpart(key)] = nil
    end
    assert(next(entries) == nil, "a key was added")
    for _, maker in ipairs(makers) do
      local key = maker()
      assert(rawequal(copy[key], counterpart(t[key])))
    end
  end
end

for _ = 1, 100 do
  local tables = make_graph(math.random(40))
  local frozen = gmp.freeze(tables)
  compare(tables, frozen)
  compare(tables, gmp.thaw(frozen))
end
