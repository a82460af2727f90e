---@meta gmp.process.native
-- The types of gmp.process, and its part in C: see docs/system.md.

---@class gmp
---@field fs gmp.fs
---@field net gmp.net
---@field process gmp.process
---@field signal gmp.signal
---@field socket gmp.socket

---@alias gmp.process.Stream "pipe"|"inherit"|"null"|gmp.File|file*

---@class gmp.process.Options
---@field cwd? string
---@field env? table<string, string|number|false> Added to ours; false removes a variable.
---@field clear_env? boolean Start from an empty environment.
---@field group? boolean Lead a new process group, all of which `kill` and `close` reach.
---@field stdin? gmp.process.Stream|string|gmp.Buffer For `run`, bytes are the input itself.
---@field stdout? gmp.process.Stream
---@field stderr? gmp.process.Stream|"stdout"

---@class gmp.process.RunOptions: gmp.process.Options
---@field timeout? gmp.Duration
---@field limit? number Bytes of each output. Default: 256 MiB.

---@class gmp.process.Result
---@field status integer The exit status, or 128 plus the signal's number.
---@field signal? string The signal that ended the program.
---@field stdout? string
---@field stderr? string

---@class gmp.Process
---@field pid integer
---@field stdin gmp.Conn Each is nil unless that stream is a pipe.
---@field stdout gmp.Conn
---@field stderr gmp.Conn
local Process = {}

---@param timeout? gmp.Duration
---@return integer? status
---@return string? signal_or_reason
---@return integer? errno
function Process:wait(timeout) end

--- Does nothing to a child that has ended.
---@param name? gmp.signal.Name Default: "KILL".
---@return true? ok
---@return string? reason
---@return integer? errno
function Process:kill(name) end

--- Kills the child if it is running, closes its pipes, and waits for it.
---@return true? ok
---@return string? reason
---@return integer? errno
function Process:close() end

---@class gmp.process.native
---@field EPIPE integer
---@field IS_WINDOWS boolean
---@field pid fun(): integer The number of this process.
---@field environment fun(): table<string, string>
local native = {}

---@param ... any As lua/gmp/process.lua has checked them.
---@return gmp.Process? child
---@return string? reason
---@return integer? errno
function native.start(...) end

return native
