---@meta _
--- Frozen tables, for editors. docs/shared.md has the details.

---@class gmp
local gmp = {}

--- An immutable deep copy of `t`, stored once for all heaps and read in place. It crosses, and may
--- be captured, at no cost for its size. Raises, naming the path, on a function, a coroutine or
--- foreign userdata. A table that is already frozen is shared, not copied.
---@generic T: table
---@param t T
---@return T frozen A userdata that reads as `t` did. Assignment raises.
function gmp.freeze(t) end

--- A plain deep copy of a frozen table.
---@generic T: table
---@param frozen T
---@return T
function gmp.thaw(frozen) end

--- Whether `value` is a frozen table, or a table inside one.
---@param value any
---@return boolean
function gmp.is_frozen(value) end
