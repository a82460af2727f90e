---@meta _
--- Tasks, groups and pools, for editors. docs/tasks.md has the details.

---@class gmp
local gmp = {}

---@class gmp.Task
local Task = {}

--- Blocks until it ends, then returns its results or raises its error.
---@return any ...
function Task:wait() end

--- Asks it to stop, and returns at once.
function Task:cancel() end

--- A channel that closes when the task ends.
---@return gmp.Chan
function Task:done() end

--- Cancels it and waits. Does not take its error.
function Task:close() end

--- `go` with a handle.
---@param fn function
---@param ... any
---@return gmp.Task
function gmp.task(fn, ...) end

---@class gmp.Group
local Group = {}

--- A task in this heap. Returns at once, even at the limit.
---@param fn function
---@param ... any
---@return gmp.Task
function Group:go(fn, ...) end

--- A task in a new heap. Returns at once, even at the limit.
---@param fn function
---@param ... any
---@return gmp.Task
function Group:spawn(fn, ...) end

--- Blocks until a new task would be within the limit.
function Group:ready() end

--- Waits for every task, then raises the first error. The group can then be used again.
function Group:wait() end

--- Cancels every task. None starts until `wait` has returned.
function Group:cancel() end

--- Waits. As a `<close>` variable whose scope ends by an error, cancels first.
function Group:close() end

---@class gmp.GroupOptions
---@field limit? integer Tasks that run at once. Default: no limit.

--- Owns tasks. The first error cancels the rest.
---@param options? gmp.GroupOptions
---@return gmp.Group
function gmp.group(options) end

---@class gmp.Pool
local Pool = {}

--- A task on whichever heap has room. Never blocks.
---@param fn function
---@param ... any
---@return gmp.Task
function Pool:go(fn, ...) end

--- `go`, then waits: returns copies of the results of `fn` or raises its error.
---@param fn function
---@param ... any
---@return any ...
function Pool:run(fn, ...) end

--- Calls `fn` on each item, in parallel. The first error cancels the other calls and is raised.
---@generic T, R
---@param fn fun(item: T): R
---@param list T[]
---@return R[] results The first result of each call, in order.
function Pool:map(fn, list) end

--- Blocks until a new task would be within the limit.
function Pool:ready() end

--- Waits for every task, then raises the first error that no `task:wait()` took.
function Pool:wait() end

--- Cancels every task. None starts until `wait` has returned.
function Pool:cancel() end

--- Waits as a group does, then lets the heaps end.
function Pool:close() end

---@class gmp.PoolOptions
---@field size? integer Heaps. Default: `procs`.
---@field limit? integer Tasks that run at once. Default: no limit.
---@field init? fun(): any Runs once in each heap; `gmp.state()` there returns its result.

--- Long-lived heaps that share a queue of tasks.
---@param options? gmp.PoolOptions
---@return gmp.Pool
function gmp.pool(options) end

--- In a pool's heap, what its `init` returned. Elsewhere nil.
---@return any
function gmp.state() end
