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

--- The stack at which it failed, or nil. Does not take its error.
---@return string?
function Task:traceback() end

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
---@field on_error? fun(err: any, traceback: string) Gets each task's error, which then cancels nothing.

--- Owns tasks. Without `on_error`, the first error cancels the rest.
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

--- Calls `fn` once in every heap, whatever the limit. Raises the first error once all have ended.
---@generic R
---@param fn fun(...: any): R
---@param ... any
---@return R[] results The first result from each heap.
function Pool:each(fn, ...) end

--- One heap of a pool.
---@class gmp.PoolHeap
local PoolHeap = {}

--- A task in this heap. Never blocks.
---@param fn function
---@param ... any
---@return gmp.Task
function PoolHeap:go(fn, ...) end

--- `go`, then waits.
---@param fn function
---@param ... any
---@return any ...
function PoolHeap:run(fn, ...) end

--- The heap that runs the tasks for `key`.
---@param key string|integer
---@return gmp.PoolHeap
function Pool:on(key) end

--- Blocks until a new task would be within the limit.
function Pool:ready() end

--- Waits for every task, then raises the first error that no `task:wait()` took.
function Pool:wait() end

--- Cancels every task. None starts until `wait` has returned.
function Pool:cancel() end

--- Waits as a group does, then cancels what `init` started, and lets the heaps end.
function Pool:close() end

---@class gmp.PoolOptions
---@field size? integer Heaps. Default: `procs`.
---@field limit? integer Tasks that run at once. Default: no limit.
---@field init? fun(...: any): any Runs once in each heap; `gmp.state()` there returns its result.
---@field args? table Arguments for `init`. Each heap gets copies.
---@field heap_limit? integer|false Bytes for each heap. Default: the setting.

--- Long-lived heaps that share a queue of tasks.
---@param options? gmp.PoolOptions
---@return gmp.Pool
function gmp.pool(options) end

--- In a pool's heap, what its `init` returned. Elsewhere nil.
---@return any
function gmp.state() end
