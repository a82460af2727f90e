-- Makes one call here and in other heaps, and raises unless all give the same results.
--
-- A program requires this after its libraries, so that they are loaded before gmp unless the spec
-- has loaded gmp first.
local difference = require "spec.support.difference"
local gmp = require "gmp"

local across = {}

local Heaps = {}
Heaps.__index = Heaps

--- Calls `fn(...)` in the pool, here, in the pool again and in a new heap, so that it crosses both
--- before and after the sender has used what it uses. Returns what the new heap gave.
function Heaps:same(fn, ...)
  local first = table.pack(self.pool:run(fn, ...))
  local expected = table.pack(fn(...))
  assert(expected[1] ~= nil, "the call gives nothing to compare")
  local again, fresh = table.pack(self.pool:run(fn, ...)), table.pack(gmp.offload(fn, ...))
  local results = { ["a pool"] = first, ["a used pool"] = again, ["a new heap"] = fresh }
  for place, actual in pairs(results) do
    local found = difference(expected, actual)
    if found then
      error(("in %s, %s"):format(place, found), 2)
    end
  end
  return table.unpack(fresh, 1, fresh.n)
end

function Heaps:__close()
  self.pool:close()
end

--- Returns a `<close>` value with a pool of one heap, which serves all its calls.
function across.open()
  return setmetatable({ pool = gmp.pool { size = 1 } }, Heaps)
end

return across
