---@meta _
-- Dumps, traces and profiles.

---@class gmp
local gmp = {}

---@class gmp.ProcStats
---@field queue integer Jobs waiting in this P's queue.
---@field running boolean Whether it is running a job.
---@field steals integer Jobs that it took from other Ps.
---@field overflows integer Jobs that it moved to the global queue.

---@class gmp.HeapStats
---@field id integer Its number in dumps and traces; 0 for the main heap.
---@field goroutines integer
---@field memory integer Bytes in its Lua state, to a kilobyte, as of its latest slice.
---@field cpu number Seconds of CPU time, counted in half slices.

--- Describes every goroutine in every heap: its state, how long it has been so, its stack, and where
--- it was started. Those that wait on channels that nobody else can reach are marked "deadlocked".
---@return string
function gmp.dump() end

--- Prints a dump to stderr each time the process gets `signal`. `false` stops that.
---@param signal "QUIT"|"USR1"|"USR2"|"HUP"|false
function gmp.dump_on(signal) end

---@class gmp.Totals
---@field events? integer Of a trace: the slices and marks written.
---@field dropped? integer Of a trace: those lost because the file could not keep up.
---@field samples? integer Of a profile.

--- A trace or a profile that is being recorded. It works as a `<close>` variable.
---@class gmp.Recording
local Recording = {}

--- Stops recording, and completes the file.
---@return gmp.Totals? totals
---@return string? reason
---@return integer? errno
function Recording:close() end

--- Records a timeline of every goroutine's runs, as Trace Event JSON for Perfetto.
---@param path string
---@return gmp.Recording? recording
---@return string? reason
---@return integer? errno
function gmp.trace(path) end

--- Samples Lua stacks in all heaps. Writes a flame graph if `path` ends in ".svg", else folded text.
---@param path string
---@return gmp.Recording? recording
---@return string? reason
---@return integer? errno
function gmp.profile(path) end
