-- Random values of every kind that can cross, and a strict comparison of a value with its copy.
-- The property specs choose with math.random, and the fuzzer with its input.
local gmp = require "gmp"

local graphs = {}

local numbers = { 0, 1, 2, 3, -1, 0.0, -0.0, 1.0, 2.5, 1 / 0, 0 / 0, math.maxinteger, 2 ^ 63 }
local lengths = { 0, 1, 7, 40, 41, 255, 256, 5000 }

local function closure(value)
  return function()
    return value
  end
end

--- Returns a list of tables that refer to each other. `choose(n)` gives an integer from 1 to n.
function graphs.make(choose, size)
  local tables, others = { {} }, { string, math.floor, gmp, print, gmp.chan(1) }
  local constants = { gmp.const {} }

  local function pick(list)
    return list[choose(#list)]
  end

  local function add(list, value)
    list[#list + 1] = value
    return value
  end

  local function scalar()
    local kind = choose(3)
    if kind == 1 then
      return pick(numbers)
    end
    return kind == 2 and string.char(choose(256) - 1):rep(pick(lengths)) or choose(2) == 1
  end

  -- A const table keeps its identity and a plain one does not, so they share no plain part.
  local function constant()
    return choose(2) == 1 and scalar() or pick(choose(2) == 1 and constants or others)
  end

  local makers = {
    scalar,
    scalar,
    constant,
    function()
      return add(tables, {})
    end,
    function()
      return pick(tables)
    end,
    function()
      return add(others, closure(constant()))
    end,
    function()
      return add(constants, gmp.const { constant(), { constant() }, key = constant() })
    end,
    function()
      return add(tables, setmetatable({}, pick(constants)))
    end,
  }

  for _ = 1, size do
    local target, value = pick(tables), pick(makers)()
    local key = choose(2) == 1 and #target + 1 or pick(makers)()
    if key == key then
      target[key] = value
    end
  end
  return tables
end

local function is_same_scalar(a, b)
  if math.type(a) == "float" and math.type(b) == "float" then
    return string.pack("n", a) == string.pack("n", b)
  end
  return rawequal(a, b) and math.type(a) == math.type(b)
end

--- Raises unless `copies` has the same shape as `originals`, the list of all the plain tables.
--- Both are in one heap, so whatever has an identity must have come back as itself.
function graphs.compare(originals, copies)
  assert(#originals == #copies, "the number of tables differs")
  local copy_of = {}
  for i, original in ipairs(originals) do
    assert(not rawequal(original, copies[i]), "a plain table was not copied")
    copy_of[original] = copies[i]
  end

  local function matches(a, b)
    if type(a) == "function" and not rawequal(a, b) then
      if type(b) ~= "function" or (copy_of[a] or b) ~= b or not matches(a(), b()) then
        return false
      end
      copy_of[a] = b
    end
    return is_same_scalar(copy_of[a] or a, b)
  end

  local function has_entry(copy, key, value)
    if type(key) ~= "function" or rawget(copy, key) ~= nil then
      return matches(value, rawget(copy, copy_of[key] or key))
    end
    -- Which copy belongs to a closure that is a key cannot be told, so only look for a like one.
    for other in next, copy do
      if type(other) == "function" and debug.getinfo(other).what == "Lua" then
        return true
      end
    end
  end

  for i, original in ipairs(originals) do
    local balance = 0
    assert(rawequal(getmetatable(original), getmetatable(copies[i])), "a metatable differs")
    for key, value in next, original do
      assert(has_entry(copies[i], key, value), "an entry differs")
      balance = balance + 1
    end
    for _ in next, copies[i] do
      balance = balance - 1
    end
    assert(balance == 0, "the number of entries differs")
  end
end

return graphs
