-- Penlight's containers, as arguments, as results and made in a task.
local List = require "pl.List"
local Map = require "pl.Map"
local OrderedMap = require "pl.OrderedMap"
local Set = require "pl.Set"
local tablex = require "pl.tablex"

local heaps <close> = require("spec.support.across").open()

local function double(n)
  return 2 * n
end

local doubled = heaps:same(function(list)
  return list:map(double):append(7):sorted(), list:join "-", list:slice(2, 3)
end, List { 3, 1, 2 })
assert(doubled == List { 2, 4, 6, 7 })
heaps:same(List.range, 1, 5)

-- Penlight compiles each such string once, and keeps the function.
heaps:same(function()
  return List.range(1, 6):filter("|n| n % 2 == 0"):map("|n| n * n"):reduce "+"
end)

local map = heaps:same(function(given)
  local copy = Map(tablex.copy(given))
  copy:set("c", given:get "a" + given:get "b")
  return copy, copy:keys():sort(), copy:len()
end, Map { a = 1, b = 2 })
assert(map:get "c" == 3)

local union = heaps:same(function(a, b)
  return a + b, a * b, a - b, Set.issubset(a, b), #a
end, Set { "x", "y" }, Set { "y", "z" })
assert(union == Set { "x", "y", "z" })

local ordered = OrderedMap()
ordered:set("z", 1)
ordered:set("a", 2)
local longer = heaps:same(function(given)
  local copy = OrderedMap()
  for key, value in given:iter() do
    copy:set(key, value)
  end
  copy:set("m", 3)
  return copy, tostring(copy)
end, ordered)
assert(longer:keys():join "" == "zam")

heaps:same(function(t)
  local copy = tablex.deepcopy(t)
  return copy, tablex.deepcompare(t, copy), tablex.size(t), tablex.imap(double, t.list)
end, { list = { 1, 2 }, nested = { deep = { true } } })
heaps:same(tablex.merge, { a = 1 }, { b = 2 }, true)
