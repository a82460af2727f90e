-- Penlight's modules for strings, tables as text, templates and dates.
local Date = require "pl.Date"
local pretty = require "pl.pretty"
local stringx = require "pl.stringx"
local template = require "pl.template"

local heaps <close> = require("spec.support.across").open()

local words = heaps:same(stringx.split, "one two  three")
assert(words:join "," == "one,two,three")
heaps:same(function(text)
  return stringx.strip(text),
    stringx.title(text),
    stringx.splitlines(text),
    stringx.count(text, "a")
end, "  a cat\nand a hat ")
heaps:same(function()
  return stringx.Template("$who is ${age}"):substitute { who = "Ann", age = 7 }
end)

heaps:same(pretty.write, { 1, 2, { name = "three" } }, "")
heaps:same(pretty.read, "{ size = 2, list = { 'a', 'b' } }")
heaps:same(pretty.number, 1234567, "T")

local page = heaps:same(function(items)
  local text = "# for _, item in ipairs(items) do\n<$(item)>\n# end\n"
  return (assert(template.substitute(text, { items = items, ipairs = ipairs })))
end, { "a", "b" })
assert(page == "<a>\n<b>\n")

local later = heaps:same(function(date)
  local copy = Date(date)
  copy:add { day = 3 }
  return copy, Date.Format("yyyy-mm-dd"):tostring(copy), copy:weekday_name()
end, Date { year = 2020, month = 2, day = 27 })
assert(later:month() == 3 and later:day() == 1)
heaps:same(function(text)
  return Date.Format("dd/mm/yyyy"):parse(text):year()
end, "05/11/1999")
