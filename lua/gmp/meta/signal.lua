---@meta gmp.signal
-- Signals as channels: see docs/system.md.

---@class gmp.signal
local signal = {}

--- "TERM", "SIGTERM", "term" or 15.
---@alias gmp.signal.Name string|integer

--- A channel of names such as "TERM".
---@class gmp.Signals: gmp.Chan
local Signals = {}

--- Delivers no more, and gives back the earlier handlers. The channel stays open.
---@return boolean was_running
function Signals:stop() end

--- Stops, and closes the channel.
function Signals:close() end

---@param name gmp.signal.Name
---@param ... gmp.signal.Name
---@return gmp.Signals signals
function signal.notify(name, ...) end

---@param pid integer
---@param name gmp.signal.Name
---@return true? ok
---@return string? reason
---@return integer? errno
function signal.send(pid, name) end

return signal
