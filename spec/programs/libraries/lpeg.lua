-- Grammars of lpeg and re. Patterns are userdata, so each heap gets its own from their module.
local lpeg = require "lpeg"
local re = require "re"

package.preload.grammars = function()
  local peg = require "lpeg"
  local grammars = {}

  local function add(a, b)
    return a + b
  end
  local sum = peg.P {
    "sum",
    sum = peg.V "term" * ("+" * peg.V "sum") ^ -1 / function(a, b)
      return add(a, b or 0)
    end,
    term = peg.R "09" ^ 1 / tonumber + "(" * peg.V "sum" * ")",
  }
  function grammars.evaluate(text)
    return sum:match(text)
  end

  grammars.row = require("re").compile "{| {[^,]*} (',' {[^,]*})* |}"

  local word
  function grammars.first_word(text)
    word = word or peg.C(peg.R "az" ^ 1)
    return word:match(text)
  end

  return grammars
end
local grammars = require "grammars"

local heaps <close> = require("spec.support.across").open()

assert(heaps:same(grammars.evaluate, "1+(2+3)+4") == 10)
assert(heaps:same(grammars.first_word, "lazy pattern") == "lazy")
assert(#heaps:same(function(line)
  return grammars.row:match(line)
end, "a,b,,d") == 4)

heaps:same(function(text)
  return lpeg.match(lpeg.Ct((lpeg.C(lpeg.R "09" ^ 1) + 1) ^ 0), text)
end, "a1b22c333")

-- These keep the patterns that they compile.
heaps:same(re.match, "key=value", "{%a+} '=' {%a+}")
heaps:same(re.find, "the number 423", "[0-9]+")
heaps:same(re.gsub, "hello world", "[aeiou]", ".")
heaps:same(function(text)
  return re.compile("%d+ -> number", { number = tonumber }):match(text)
end, "42")
