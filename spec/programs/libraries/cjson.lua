-- cjson, whose functions are C closures and whose null is a light userdata.
local cjson = require "cjson"
local safe = require "cjson.safe"

package.preload.codec = function()
  local own = require("cjson").new()
  own.encode_number_precision(3)
  return {
    encode = function(value)
      return own.encode(value)
    end,
  }
end
local codec = require "codec"

local heaps <close> = require("spec.support.across").open()

assert(heaps:same(cjson.encode, { 1, cjson.null, "three" }) == '[1,null,"three"]')
assert(heaps:same(cjson.decode, '{"a":[1,null],"__index":{"b":true}}').a[2] == cjson.null)
assert(heaps:same(codec.encode, { math.pi }) == "[3.14]")

local encode, decode = cjson.encode, cjson.decode
heaps:same(function(text)
  return encode(decode(text)), decode(text)[1] == cjson.null
end, "[null,2.5]")
heaps:same(function(text)
  return select(2, safe.decode(text))
end, "[1,")
