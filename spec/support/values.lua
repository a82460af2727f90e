-- What the specs of values between heaps share.
local gmp = require "gmp"

local helpers = {}

--- Returns its arguments, after they have been to a new heap and back.
function helpers.echo(...)
  return gmp.offload(function(...)
    return ...
  end, ...)
end

--- A buffered channel that copies, because its handle has been to another heap.
function helpers.shared_channel(capacity)
  return helpers.echo(gmp.chan(capacity or 1))
end

--- Calls `fn(...)`, which must raise a message that contains each of `parts`.
function helpers.refuses(parts, fn, ...)
  local ok, message = pcall(fn, ...)
  assert(not ok, "nothing was raised")
  for _, part in ipairs(type(parts) == "table" and parts or { parts }) do
    assert(message:find(part, 1, true), ("%q is not in: %s"):format(part, message))
  end
  return message
end

return helpers
