-- How another protocol, such as gmp.websocket, takes a request's connection over. In a handler:
--
--    local conn, input = upgrade.accept(request, { Upgrade = "websocket", Connection = "Upgrade" })
--    upgrade.refuse(request, 403, "Forbidden\n")
--
-- Either sends the reply at once, after those to earlier requests, and whatever the handler returns
-- is then ignored. `accept` gives the plain or TLS connection, and `input`: what the client sent
-- after the head, usually "". That comes before anything that is read from `conn`.
--
-- From then on the connection has no timeouts, nothing reads it, and closing the listener leaves it
-- alone. As under net.serve, it is closed when the handler ends. The metatable of the object that
-- is given to `upgrade.set_successor(request, object)` may have these:
--
--    __close(object, err)   Is called just before that, shielded from cancellation.
--    is_forsaken(object)    Is asked each second whether to cancel the handler. It must not block.
local native = require "gmp.http.native.server"

local upgrade = {}

---@param request gmp.http.Request
---@param status integer
---@param body? string
---@param headers? gmp.http.Headers
---@return gmp.Conn? conn
---@return string input_or_reason
local function take_over(request, status, body, headers)
  local conn, session = native.session_of(request)
  local output, input
  if session then
    output, input = native.take_over(session, request, status, body, headers)
  end
  if not output then
    return nil, "the request has been answered already, or its client has gone"
  end
  local ok, why = conn:write(output)
  conn:settimeout(nil)
  return ok and conn, ok and input or why --[[@as string]]
end

--- Sends a 101.
---@param request gmp.http.Request
---@param headers gmp.http.Headers
---@return gmp.Conn? conn
---@return string input_or_reason
function upgrade.accept(request, headers)
  return take_over(request, 101, nil, headers)
end

--- Sends the connection's last reply.
---@param request gmp.http.Request
---@param status integer
---@param body? string
---@param headers? gmp.http.Headers
---@return true? ok
---@return string? reason
function upgrade.refuse(request, status, body, headers)
  local conn, why = take_over(request, status, body, headers)
  if not conn then
    return nil, why
  end
  return conn:shutdown()
end

---@type fun(request: gmp.http.Request, successor: any)
upgrade.set_successor = native.set_successor

--- The request's headers, which it does not then keep for as long as the connection lasts.
---@type fun(request: gmp.http.Request): table<string, string>
upgrade.headers = native.headers_of

return upgrade
