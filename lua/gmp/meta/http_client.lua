---@meta gmp.http.native.client
-- The HTTP client's part in C. gmp.http.client has its types: see docs/http-client.md.

--- libcurl's multi handle, with its connections.
---@class gmp.http.Engine
local Engine = {}

---@param signal gmp.Chan What `next` gives when the transfer is worth polling.
---@return gmp.http.Transfer
function Engine:transfer(signal) end

--- Returns `"wake", signal` or `"watch", fd, writes`; or, once nothing is left, `nil, delay`.
---@return "wake"|"watch"|nil what
---@return any subject
---@return boolean writes
function Engine:next() end

--- What to wait on for a socket, unless there is no longer any need.
---@param fd integer
---@param writes boolean
---@return { wait: fun(self: any, direction: "r"|"w", timeout: number): true?, string? }?
function Engine:watch(fd, writes) end

--- The seconds until libcurl has something to do unasked.
---@return number?
function Engine:delay() end

--- Follows a wait for a socket or, with no arguments, for the delay.
---@param fd? integer
---@param writes? boolean
---@param is_ready? boolean
function Engine:act(fd, writes, is_ready) end

--- Makes one exchange at a time.
---@class gmp.http.Transfer
local Transfer = {}

---@param url string
---@param method string
---@param headers? table
---@param body? string|gmp.Buffer
---@param max_body integer
---@param tls? table
---@param proxy? string|boolean
function Transfer:start(url, method, headers, body, max_body, tls, proxy) end

--- Lets more of the body come.
---@return boolean is_done
---@return string? reason Why it failed.
function Transfer:poll() end

--- The bytes of the body that have come since the last call.
---@return string
function Transfer:take() end

---@return integer status
---@return table<string, any> headers
---@return "1.0"|"1.1"|"2" version
---@return boolean decodes
function Transfer:head() end

--- Ends the exchange, and closes its connection unless it is done.
function Transfer:finish() end

local native = {}

--- What the caller's world keeps, which the first call makes.
---@generic T
---@param make fun(engine: gmp.http.Engine): T
---@return T?
function native.client(make) end

--- Where a redirect leads.
---@param url string
---@param location string
---@return string? target
---@return boolean is_same_origin
function native.resolve(url, location) end

--- Whether it is a string or a buffer.
---@param value any
---@return boolean
function native.is_bytes(value) end

---@param headers any
---@return string? problem
function native.headers_problem(headers) end

return native
