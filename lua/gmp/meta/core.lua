---@meta gmp
-- Goroutines, channels, time and settings, for editors. docs/reference.md has the details.

--- Seconds, or text such as "250ms" or "1h30m".
---@alias gmp.Duration number|string

---@class gmp
---@field _VERSION string The release, such as "gmp 0.1.0".
local gmp = {}

--- Starts `fn` in this heap, where it shares variables like any closure. Never runs it before
--- returning.
---@param fn function
---@param ... any
function gmp.go(fn, ...) end

--- Starts `fn` in a new heap, in parallel, with copies of the arguments.
---@param fn function
---@param ... any
function gmp.spawn(fn, ...) end

--- `go`, then waits: returns the results of `fn` or raises its error.
---@param fn function
---@param ... any
---@return any ...
function gmp.run(fn, ...) end

--- `spawn`, then waits: returns copies of the results of `fn` or raises its error.
---@param fn function
---@param ... any
---@return any ...
function gmp.offload(fn, ...) end

--- Lets the other runnable goroutines run.
function gmp.yield() end

--- Ends this goroutine, running its `<close>` variables. `pcall` does not stop it.
function gmp.exit() end

--- A value for a `<close>` variable that calls `fn(...)`, shielded from cancellation.
---@param fn function
---@param ... any
---@return any closable
---@nodiscard
function gmp.defer(fn, ...) end

--- Calls `fn`; siblings may run whenever its slice ends.
---@param fn function
---@param ... any
---@return any ...
function gmp.preemptible(fn, ...) end

--- Keeps this heap on its present OS thread.
function gmp.lock_thread() end

--- This goroutine's number, unique across heaps.
---@return integer
function gmp.id() end

--- Returns this goroutine's name in reports, after setting it if `name` is given.
---@param name? string
---@return string?
function gmp.name(name) end

--- Promises that `t` no longer changes, so that functions may take it to other heaps. A change
--- after it has crossed is an error.
---@generic T: table
---@param t T
---@return T
function gmp.const(t) end

---@class gmp.Chan
---@operator len: integer
local Chan = {}

--- Blocks until `value` is taken or buffered. Raises on nil, and if the channel is closed.
---@param value any
function Chan:send(value) end

--- Sends if there is room within `timeout` (default: at once).
---@param value any
---@param timeout? gmp.Duration
---@return boolean sent
function Chan:trysend(value, timeout) end

--- Blocks for the next value. A timeout of 0 never blocks.
---@param timeout? gmp.Duration
---@return any value
---@return "closed"|"timeout"|nil why
function Chan:recv(timeout) end

--- For `for value in ch:iter()`: receives until the channel is closed and drained.
---@return fun(): any
function Chan:iter() end

--- Wakes everyone who waits; blocked senders raise. Raises if it is closed already.
function Chan:close() end

---@return integer
function Chan:cap() end

---@param capacity? integer Default: 0, unbuffered.
---@return gmp.Chan
function gmp.chan(capacity) end

---@class gmp.Cases
---@field [integer] gmp.Chan|[gmp.Chan, any]|false A receive, a send, or a case switched off.
---@field timeout? gmp.Duration
---@field default? boolean Do not wait.

--- Waits for one case; among ready cases each is equally likely.
---@param cases gmp.Cases
---@return integer? index nil when nothing was ready in time.
---@return any value
---@return "closed"|nil why
function gmp.select(cases) end

--- Monotonic seconds.
---@return number
function gmp.now() end

--- Blocks for at least `duration`.
---@param duration gmp.Duration
function gmp.sleep(duration) end

--- A channel that delivers the time.
---@class gmp.Timer: gmp.Chan
local Timer = {}

--- No value arrives afterwards.
---@return boolean pending Whether it still had a value to deliver.
function Timer:stop() end

--- The same as `stop`.
---@return boolean pending
function Timer:close() end

--- Starts again from now. No earlier value arrives afterwards.
---@param duration gmp.Duration
---@return boolean pending Whether it still had a value to deliver.
function Timer:reset(duration) end

--- Delivers the time once, after `duration`.
---@param duration gmp.Duration
---@return gmp.Timer
function gmp.after(duration) end

--- Delivers the time every `period`. A slow reader drops ticks.
---@param period gmp.Duration
---@return gmp.Timer
function gmp.ticker(period) end

--- Calls `fn` here. Returns true and its results, or cancels it and returns `false, "timeout"`.
---@param duration gmp.Duration
---@param fn function
---@param ... any
---@return boolean finished
---@return any ...
function gmp.timeout(duration, fn, ...) end

--- Calls `fn` with cancellation held off.
---@param fn function
---@param ... any
---@return any ...
function gmp.shield(fn, ...) end

--- Whether `err` is the cancellation error.
---@param err any
---@return boolean
function gmp.canceled(err) end

--- Runs the main heap's ready goroutines until none is ready or the budget is spent. Never waits.
---@param budget? gmp.Duration Default: 10 ms.
---@param options? gmp.StepOptions
---@return number seconds Until more is due: 0 for now, math.huge for no timer.
function gmp.step(budget, options) end

--- A descriptor that is readable when `step` has work, for the host's own loop.
---@return integer? descriptor
---@return string? why
---@return integer? errno
function gmp.pollfd() end

--- Moves the manual clock forward.
---@param duration gmp.Duration
function gmp.advance(duration) end

--- Runs `fn` on a clock that starts at 0 and jumps to the next timer whenever everything waits.
--- Returns its results. Raises if goroutines are left over, after canceling them.
---@param fn function
---@param options? { seed?: integer } Each seed gives one repeatable order within a heap.
---@return any ...
function gmp.test(fn, options) end

---@class gmp.Config
---@field procs? integer Spawned heaps that run at once. Default: GMPMAXPROCS, or the usable CPUs.
---@field slice? gmp.Duration Default: 10 ms.
---@field preempt? "safe"|"all" Which siblings may be switched when a slice ends.
---@field heap_limit? integer|false Bytes for each spawned heap.
---@field max_threads? integer Default: 10,000.
---@field clock? "real"|"manual" With "manual", time moves only by `gmp.advance`.
---@field on_error? false|fun(err: any, traceback: string) Takes the errors that nobody catches.

--- Applies the given settings, and returns all that are in force.
---@param settings? gmp.Config
---@return gmp.Config
function gmp.config(settings) end

---@class gmp.Stats
---@field goroutines integer
---@field heaps integer
---@field threads integer
---@field procs integer
---@field steals integer Jobs that one P took from another.
---@field overflows integer Jobs moved to the global queue because a P's ring was full.
---@field handoffs integer Ps taken from a blocked or spinning thread.
---@field preemptions integer Slices that ended in a switch.
---@field global_queue integer Jobs waiting in the global queue.
---@field local_queues integer Jobs waiting in the Ps' queues.
---@field per_proc gmp.ProcStats[] One for each of the `procs` Ps.
---@field per_heap gmp.HeapStats[] The main heap, then the others, oldest first.

---@return gmp.Stats
function gmp.stats() end

return gmp
