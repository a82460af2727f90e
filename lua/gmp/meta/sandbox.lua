---@meta _
--- Sandboxes, for editors. docs/sandbox.md has the details.

---@class gmp
local gmp = {}

--- A heap for code that is not trusted. It is closed when its last handle is collected.
---@class gmp.Sandbox
local Sandbox = {}

--- Runs Lua text there, and blocks. Returns `true` and the results; or `false` and "cpu", "memory",
--- "closed" or the error. Raises if the sandbox was closed before.
---@param source string
---@param ... any Copied.
---@return boolean succeeded
---@return any ...
function Sandbox:run(source, ...) end

---@class gmp.Sandbox.Stats
---@field cpu number Seconds, in all.
---@field memory integer Bytes.
---@field goroutines integer
---@field halts integer Times that it has passed a limit.
---@field stuck boolean It should have halted, but is in a C call that cannot be interrupted.

---@return gmp.Sandbox.Stats
function Sandbox:stats() end

--- Ends it, whatever it is doing. Never blocks, and is harmless to repeat.
function Sandbox:close() end

---@class gmp.Sandbox.Options
---@field memory? integer Bytes, with its messages in flight. Default: 64 MiB.
---@field cpu? gmp.Duration For each run, and for each stretch of work between runs. Default: 1 s.
---@field globals? table Its entries are copied into the sandbox's globals.
---@field name? string What errors call its code. Default: "sandbox".

--- Starts a sandbox, and blocks until it has its globals.
---@param options? gmp.Sandbox.Options
---@return gmp.Sandbox
function gmp.sandbox(options) end
