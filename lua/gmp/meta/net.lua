---@meta gmp.net
-- Sockets. A failure is `nil, reason[, errno]`: see docs/net.md.

---@class gmp.net
local net = {}

---@alias gmp.net.Network "tcp"|"tcp4"|"tcp6"|"unix"

---@class gmp.net.BufferOptions
---@field send_buffer? integer The kernel's buffer, in bytes.
---@field receive_buffer? integer The kernel's buffer, in bytes.

---@class gmp.net.StreamOptions: gmp.net.BufferOptions
---@field nodelay? boolean Default: true.
---@field keepalive? gmp.Duration|boolean Silence before a probe. Default: 30 s.

---@class gmp.net.ListenOptions: gmp.net.StreamOptions
---@field backlog? integer Default: the most that the system allows.
---@field reuseaddr? boolean Default: true.
---@field reuseport? boolean

---@class gmp.net.DialOptions: gmp.net.StreamOptions
---@field timeout? gmp.Duration For resolving and connecting together.

---@class gmp.net.UdpOptions: gmp.net.BufferOptions
---@field broadcast? boolean
---@field reuseport? boolean

---@class gmp.net.ServeOptions
---@field args? any[] Passed to the handler after the connection.
---@field pool? gmp.Pool Runs the handlers, on all cores.
---@field limit? integer The most connections at once, without a pool.
---@field drain? gmp.Duration How long handlers may go on once the listener is closed. Default: for ever.

---@param network gmp.net.Network
---@param address string "127.0.0.1:0", "[::1]:80", ":8080" or a path.
---@param options? gmp.net.ListenOptions
---@return gmp.Listener? listener
---@return string? reason
---@return integer? errno
function net.listen(network, address, options) end

--- Resolves the name, and tries each of its addresses.
---@param network gmp.net.Network
---@param address string
---@param options? gmp.net.DialOptions
---@return gmp.Conn? conn
---@return string? reason
---@return integer? errno
function net.dial(network, address, options) end

--- Calls `handler` in a goroutine for each connection, and closes the connection afterwards. Returns
--- once the listener is closed and the handlers have ended.
---@param listener gmp.Listener
---@param handler fun(conn: gmp.Conn, ...: any)
---@param options? gmp.net.ServeOptions
---@return true? ok
---@return string? reason
---@return integer? errno
function net.serve(listener, handler, options) end

---@param address string Where to bind; ":0" for any port.
---@param options? gmp.net.UdpOptions
---@return gmp.Udp? socket
---@return string? reason
---@return integer? errno
function net.udp(address, options) end

---@param host string
---@param timeout? gmp.Duration
---@return string[]? addresses IP addresses, best first.
---@return string? reason
function net.resolve(host, timeout) end

--- Blocks until anyone's descriptor is readable or writable, has failed, or has hung up.
---@param fd integer
---@param mode "r"|"w"
---@param timeout? gmp.Duration
---@return true? ready
---@return string? reason
---@return integer? errno
function net.wait(fd, mode, timeout) end

--- What listeners, connections and UDP sockets have in common.
---@class gmp.Descriptor
local Descriptor = {}

--- Wakes whoever is blocked with "closed". Harmless to repeat.
---@return true
function Descriptor:close() end

--- Limits each later call, in real time. One value sets both; nil or false is no limit.
---@param read? gmp.Duration|false
---@param write? gmp.Duration|false
---@return true
function Descriptor:settimeout(read, write) end

--- Our own address, as `net.dial` takes it; or nil and a reason once closed.
---@return string address
function Descriptor:addr() end

--- The descriptor's number, which stays gmp's to close; or nil and a reason once closed.
---@return integer fd
function Descriptor:fd() end

---@class gmp.Listener: gmp.Descriptor
local Listener = {}

---@param timeout? gmp.Duration
---@return gmp.Conn? conn
---@return string? reason
---@return integer? errno
function Listener:accept(timeout) end

--- A channel that closes when the listener does.
---@return gmp.Chan
function Listener:draining() end

---@class gmp.Conn: gmp.Descriptor
local Conn = {}

--- Reads a line without its LF or CRLF ("l", the default), a line with it ("L"), everything ("a"), or
--- exactly so many bytes. After a failure the bytes so far stay buffered.
---@param format? "l"|"L"|"a"|integer
---@return string? data
---@return string? reason
---@return integer? errno
function Conn:read(format) end

--- Reads through `delimiter`, and returns what came before it.
---@param delimiter string
---@return string? data
---@return string? reason
---@return integer? errno
function Conn:read_until(delimiter) end

--- Reads whatever has arrived, waiting for at least one byte.
---@param max? integer
---@return string? data
---@return string? reason
---@return integer? errno
function Conn:recv(max) end

--- As `recv(#buffer)`, but puts the bytes at the start of the buffer.
---@param buffer gmp.Buffer
---@return integer? count
---@return string? reason
---@return integer? errno
function Conn:read_into(buffer) end

--- Writes all its arguments, with no other write in between. On failure the count comes last.
---@param ... string|number|gmp.Buffer
---@return true? ok
---@return string? reason
---@return integer? errno_or_count
---@return integer? count
function Conn:write(...) end

--- The bytes written so far by all calls, those that were canceled included.
---@return integer
function Conn:written() end

--- Sets the most that one read may buffer, 16 MiB by default.
---@param bytes number
---@return true
function Conn:setlimit(bytes) end

--- Ends our writing half.
---@return true? ok
---@return string? reason
---@return integer? errno
function Conn:shutdown() end

---@return string address
function Conn:peer() end

--- A channel that closes when the listener that accepted this connection does.
---@return gmp.Chan
function Conn:draining() end

---@class gmp.Udp: gmp.Descriptor
local Udp = {}

---@param data string|gmp.Buffer
---@param address string
---@param timeout? gmp.Duration
---@return true? ok
---@return string? reason
---@return integer? errno
function Udp:sendto(data, address, timeout) end

---@param timeout? gmp.Duration
---@return string? data
---@return string address_or_reason
---@return integer? errno
function Udp:recvfrom(timeout) end

return net
