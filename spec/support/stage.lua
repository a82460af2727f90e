-- A loopback server whose every byte a spec writes, to play a peer of the HTTP client or of dial.
local gmp = require "gmp"
local net = require "gmp.net"

local stage = {}

--- Reads a request that our own client made. Returns nil at the end of the connection.
function stage.read(conn)
  local head = conn:read_until "\r\n\r\n"
  if not head then
    return nil
  end
  local request = { head = head, headers = {} }
  request.method, request.target = head:match "^(%S+) (%S+)"
  for name, value in head:gmatch "\r\n([^:]+): ?([^\r]*)" do
    request.headers[name:lower()] = value
  end
  request.body = conn:read(tonumber(request.headers["content-length"] or 0))
  return request
end

--- A whole reply. `lines` are further headers, each with its CRLF.
function stage.reply(status, body, lines)
  local head = "HTTP/1.1 %d X\r\nContent-Length: %d\r\n%s\r\n"
  return head:format(status, #(body or ""), lines or "") .. (body or "")
end

function stage.redirect(status, location)
  return stage.reply(status, "moved", "Location: " .. location .. "\r\n")
end

--- Serves until the result, a `<close>` value, goes out of scope. `answer(request, conn)` returns
--- the bytes to send, or nothing to close the connection. The result has the server's `url`, the
--- `requests` that it has read, and the count of its `connections`. `secure` is for tls.server.
function stage.serve(answer, secure)
  local listener = assert(net.listen("tcp", "127.0.0.1:0"))
  local server = { address = listener:addr(), requests = {}, connections = 0 }
  server.url = (secure and "https://" or "http://") .. server.address
  local task = gmp.task(net.serve, listener, function(conn)
    server.connections = server.connections + 1
    if secure and not require("gmp.tls").server(conn, secure) then
      return
    end
    for request in stage.read, conn do
      table.insert(server.requests, request)
      local bytes = answer(request, conn)
      if not (bytes and conn:write(bytes)) then
        return
      end
    end
  end)
  return setmetatable(server, {
    __close = function()
      task:close()
      listener:close()
    end,
  })
end

--- A server that answers each request with its target.
function stage.mirror(secure)
  return stage.serve(function(request)
    return stage.reply(200, request.target)
  end, secure)
end

--- support.execute on another thread, so that this heap goes on serving. Returns the output of a
--- program that succeeded.
function stage.execute(argv, options)
  local support = require "spec.support"
  return support.succeeded(gmp.offload(function(...)
    return require("spec.support").execute(...)
  end, argv, options))
end

--- The same for Lua source.
function stage.check(source, options)
  local support = require "spec.support"
  local script <close> = support.temporary(source)
  return stage.execute({ support.lua, script.path }, options)
end

return stage
