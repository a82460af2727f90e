-- What the server's functions share to check their arguments.
local gmp = require "gmp"

local checks = {}

--- For a function that gmp.http has tail-called: raises at the line that called that.
---@param name string Of the function.
---@param position integer
---@param problem string|false|nil
function checks.refuse_if(name, position, problem)
  if problem then
    error(("bad argument #%d to '%s' (%s)"):format(position, name, problem), 3)
  end
end

---@param value any
---@return string? problem
function checks.callable(value)
  local class = getmetatable(value)
  if type(value) ~= "function" and not (type(class) == "table" and class.__call) then
    return "function expected, got " .. type(value)
  end
end

---@param value any
---@return any plain A copy, if it is a frozen table.
function checks.thaw(value)
  return gmp.is_frozen(value) and gmp.thaw(value) or value
end

return checks
