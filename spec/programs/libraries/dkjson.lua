-- dkjson, whose null is a table, and which marks arrays and objects with metatables.
local json = require "dkjson"

local heaps <close> = require("spec.support.across").open()
local gmp = require "gmp"

assert(heaps:same(json.encode, { 1, json.null, "three" }) == '[1,null,"three"]')
assert(heaps:same(function(row)
  return row.name == json.null
end, { name = json.null }))

-- Each decoding makes new metatables, so they are compared by what they mean.
local TEXT = "[{},[],null]"
local decoded = heaps.pool:run(json.decode, TEXT, 1, json.null)
assert(decoded[3] == json.null and getmetatable(decoded[1]).__jsontype == "object")
assert(json.encode(decoded) == TEXT)
assert(heaps:same(json.encode, decoded) == TEXT)
assert(heaps:same(json.encode, (json.decode(TEXT, 1, json.null))) == TEXT)

local Object, Array = gmp.const { __jsontype = "object" }, gmp.const { __jsontype = "array" }
local marked = heaps:same(json.decode, TEXT, 1, json.null, Object, Array)
assert(getmetatable(marked[1]) == Object and getmetatable(marked[2]) == Array)

local Money = {}
function Money.__tojson(money)
  return ('"%d cents"'):format(money.cents)
end
assert(heaps:same(json.encode, { setmetatable({ cents = 5 }, Money) }) == '["5 cents"]')

heaps:same(function(value)
  return json.encode(value, { indent = true, keyorder = { "b", "a" } })
end, { a = { 1.5 }, b = "é\n" })
heaps:same(function(text)
  return select(3, json.decode(text))
end, "[1,")
