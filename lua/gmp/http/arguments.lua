-- The checks that http.request and gmp.websocket share. A refusal is raised as a table, so that
-- `checked` can raise it again at the line of the user's call.
local gmp = require "gmp"
local problem_with = require "gmp.options"

local arguments = {}

---@param condition any
---@param format string
local function insist(condition, format, ...)
  if not condition then
    error({ refusal = format:format(...) }, 0)
  end
end
arguments.insist = insist

--- Returns check(...), or raises its refusal as an error of the caller's caller.
---@generic T
---@param name string Of the function that the user called.
---@param position integer Of the argument.
---@param check fun(...): T
---@return T
function arguments.checked(name, position, check, ...)
  local valid, result = pcall(check, ...)
  if valid then
    return result
  elseif type(result) == "table" and result.refusal then
    error(("bad argument #%d to '%s' (%s)"):format(position, name, result.refusal), 3)
  end
  error(result, 0)
end

---@param value any
---@return boolean
function arguments.is_table(value)
  return type(value) == "table" or gmp.is_frozen(value)
end

---@param options any
---@param ... string The names of the options.
function arguments.keys(options, ...)
  local problem = problem_with(options, ...)
  insist(not problem, "%s", problem)
end

---@param value any
---@param name string
---@param default number
---@return number seconds
function arguments.duration(value, name, default)
  if type(value) == "string" then
    local seconds, why = require("gmp.duration").parse(value)
    insist(seconds, "option '%s': %s", name, why)
    return seconds --[[@as number]]
  elseif value ~= nil then
    insist(math.type(value) and value == value, "option '%s' must be a duration", name)
  end
  return value or default
end

---@param value any
---@param name string
---@param default integer
---@return integer
function arguments.count(value, name, default)
  if value == nil then
    return default
  end
  local count = value == math.huge and math.maxinteger or math.type(value) and math.tointeger(value)
  local unit = name:find "^max_" and " of bytes" or ""
  insist(count and count >= 0, "option '%s' must be a whole number%s, and not negative", name, unit)
  return count --[[@as integer]]
end

---@param value any
---@param name string
---@return string?
function arguments.text(value, name)
  if value ~= nil then
    insist(type(value) == "string", "option '%s' must be a string", name)
    insist(not value:find("\0", 1, true), "option '%s' contains a zero byte", name)
  end
  return value
end

---@param text any
---@return boolean
function arguments.is_token(text)
  return type(text) == "string" and text:find "^[a-zA-Z0-9!#$%%&'*+.^_`|~-]+$" ~= nil
end

--- Without the white space around it, in linear time.
---@param text string
---@return string
function arguments.trim(text)
  local first, last = text:byte(1), text:byte(-1)
  if first and first > 32 and last > 32 then
    return text
  end
  return text:match "^%s*$" and "" or text:match "^%s*(.*%S)"
end

return arguments
