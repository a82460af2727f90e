-- One line of `name=value` pairs for each event. It includes the goroutine's context, so no caller
-- has to pass the request's id along.
local gmp = require "gmp"

---@param words string[]
---@param fields table<string, any>
local function add_fields(words, fields)
  for name, value in pairs(fields) do
    local text = tostring(value):gsub("%c", " ") -- A client must not be able to forge a line.
    words[#words + 1] = (text:find '[ "=]' and "%s=%q" or "%s=%s"):format(name, text)
  end
end

---@param event string
---@param fields? table<string, any>
return function(event, fields)
  local words = {}
  add_fields(words, gmp.context())
  add_fields(words, fields or {})
  table.sort(words)
  table.insert(words, 1, os.date "!%FT%TZ" .. " event=" .. event)
  print(table.concat(words, " ")) -- Writes a whole line, from any heap.
end
