---@meta _
--- Worlds, frames and the real clock, for editors. docs/games.md has the details.

---@class gmp
local gmp = {}

---@class gmp.StepOptions
---@field collect? boolean Whether the step paces the collector. Default: if it has a finite budget.

--- Goroutines of this heap that run only in its steps, on a clock of their own.
---@class gmp.World
local World = {}

--- Starts a goroutine in the world. What that starts belongs to the world too.
---@param fn function
---@param ... any
function World:go(fn, ...) end

--- The same, as a task.
---@param fn function
---@param ... any
---@return gmp.Task
function World:task(fn, ...) end

--- Moves its clock forward.
---@param duration gmp.Duration
function World:advance(duration) end

---@return number seconds On its clock, which starts at 0.
function World:now() end

--- Runs its ready goroutines until none is ready or the budget is spent. Raises an error of theirs
--- that no `on_error` has taken.
---@param budget? gmp.Duration Default: 10 ms.
---@param options? gmp.StepOptions
---@return number seconds Until more is due, on its clock: 0 for now, math.huge for no timer.
function World:step(budget, options) end

---@return integer count Of its steps whose budget ran out with work left.
function World:overruns() end

--- As `math.random`, from a generator of its own that follows from its seed.
---@overload fun(self: gmp.World): number
---@param m integer
---@param n? integer
---@return integer
function World:random(m, n) end

--- Cancels its goroutines, and runs them until they have ended.
function World:close() end

---@class gmp.WorldOptions
---@field seed? integer With the same inputs, it then gives the same history.
---@field on_error? fun(err: any, traceback: string)

---@param options? gmp.WorldOptions
---@return gmp.World
function gmp.world(options) end

--- Waits for the next step of the caller's world, or of the main heap.
---@return number seconds By which that clock has moved.
function gmp.frame() end

--- Sleeps until `gmp.now()` is `time`.
---@param time number
function gmp.sleep_until(time) end

--- The same calls on the real clock, whatever the caller's is.
gmp.real = {
  now = gmp.now,
  sleep = gmp.sleep,
  sleep_until = gmp.sleep_until,
  after = gmp.after,
  ticker = gmp.ticker,
  timeout = gmp.timeout,
}
