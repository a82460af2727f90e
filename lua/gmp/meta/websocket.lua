---@meta gmp.http.native.websocket
-- A WebSocket, and the rest of gmp.websocket's part in C: see docs/websocket.md.

--- It crosses heaps, and is a `<close>` value.
---@class gmp.WebSocket
local WebSocket = {}

--- Sends one message. Blocks while the peer is behind.
---@param data string|gmp.Buffer
---@param kind? "text"|"binary" Default: text, which must be UTF-8.
---@return true? ok
---@return "closed"? reason
---@return integer? code
function WebSocket:send(data, kind) end

--- Waits for a whole message.
---@param timeout? gmp.Duration
---@return string? message
---@return "text"|"binary"|"closed"|"timeout" kind_or_reason
---@return integer? code With "closed".
function WebSocket:recv(timeout) end

--- Says goodbye, waits for the peer to do so, and closes the connection.
---@param code? integer Default: 1000.
---@param reason? string At most 123 bytes of UTF-8.
---@return true
function WebSocket:close(code, reason) end

--- The text that the peer gave for closing.
---@return string?
function WebSocket:reason() end

--- The subprotocol that was agreed on.
---@return string?
function WebSocket:protocol() end

---@return string address
function WebSocket:peer() end

--- A channel that closes with the listener.
---@return gmp.Chan
function WebSocket:draining() end

local native = {}

---@param conn gmp.Conn
---@param is_server boolean
---@param max_message integer
---@param ping number
---@param close_timeout number
---@param protocol? string
---@param input? string What has been read past the handshake.
---@return gmp.WebSocket? socket
---@return string? reason
function native.new(conn, is_server, max_message, ping, close_timeout, protocol, input) end

--- A write that the connection does not take for a request.
---@param conn gmp.Conn
---@param text string
---@return boolean ok
---@return string reason
function native.write(conn, text) end

---@return string
function native.new_key() end

---@param key string
---@return string
function native.answer_to_key(key) end

---@param head string
---@return integer? status
---@return any texts_or_reason Each header's name and then its value.
function native.parse_reply(head) end

---@param headers any
---@return string? problem
function native.headers_problem(headers) end

return native
