---@meta _
--- Contexts and resources, for editors. docs/tasks.md has the details.

---@class gmp
local gmp = {}

--- Calls `fn` and returns its results. Meanwhile `gmp.context()` has `values` on top of what it had.
---@param values table
---@param fn function
---@param ... any
---@return any ...
function gmp.with(values, fn, ...) end

--- A read-only table, empty by default. Goroutines and tasks inherit their starter's, in any heap.
---@return table
function gmp.context() end

---@class gmp.Resources
local Resources = {}

--- Calls `fn(resource, ...)` and returns its results, or the `nil, reason` of `open`. After an error
--- or a cancellation the resource is closed.
---@param fn fun(resource: any, ...: any): ...
---@param ... any
---@return any ...
function Resources:use(fn, ...) end

--- Closes the idle resources now, and the others as their uses end.
function Resources:close() end

---@class gmp.ResourcesOptions
---@field open fun(): any, string? Returns a resource, or `nil, reason`.
---@field close? fun(resource: any) Default: the resource's own `:close()`.
---@field size? integer The most that are open at once. Default: 10.

--- Connections or the like, opened on demand and each lent to one goroutine at a time. Stays in its
--- heap.
---@param options gmp.ResourcesOptions
---@return gmp.Resources
function gmp.resources(options) end
