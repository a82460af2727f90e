-- What the specs of the HTTP server share: a server on loopback, and a client that sends raw bytes.
local gmp = require "gmp"
local http = require "gmp.http"
local net = require "gmp.net"
local support = require "spec.support"

local serving = {}

local Server = {}
Server.__index = Server

--- Serves until the result, a `<close>` value, goes out of scope. Reported errors come on its
--- channel `errors`, as `{ err, traceback }`; closing it raises if any is left there.
function serving.start(handler, options, socket_options)
  local listener = assert(net.listen("tcp", "127.0.0.1:0", socket_options))
  local errors = gmp.chan(1000)
  gmp.config {
    on_error = function(err, traceback)
      if not tostring(err):find "siblings waiting" then -- A busy machine is enough for that.
        errors:send { err, traceback }
      end
    end,
  }
  return setmetatable({
    listener = listener,
    address = listener:addr(),
    errors = errors,
    conns = {},
    socket_options = socket_options,
    task = gmp.task(http.serve, listener, handler, options),
  }, Server)
end

function Server:__close(failure)
  self.listener:close()
  for _, conn in ipairs(self.conns) do
    conn:close()
  end
  local ended, result = gmp.timeout(support.timeout, self.task.wait, self.task)
  self.task:close()
  gmp.yield()
  gmp.config { on_error = false }
  local reported = self.errors:recv(0)
  assert(not reported, reported and tostring(reported[1]) .. "\n" .. tostring(reported[2]))
  assert(failure or ended and result == true, "http.serve did not return true")
end

--- The next error that is reported, and its traceback.
function Server:error()
  return table.unpack((assert(self.errors:recv(support.timeout))))
end

--- A new connection, on which `text` has been sent.
function Server:dial(text)
  local conn = assert(net.dial("tcp", self.address, self.socket_options))
  table.insert(self.conns, conn)
  conn:settimeout(support.timeout)
  assert(conn:write(text or ""))
  return conn
end

--- The reply to `text`, on a connection of its own.
function Server:send(text)
  local conn <close> = self:dial(text)
  return serving.reply(conn, text:find "^HEAD ")
end

--- The reply to `serving.request(...)`.
function Server:ask(...)
  return self:send(serving.request(...))
end

--- The text of a request such as "GET /", with these header lines and a body.
function serving.request(line, headers, body)
  local lines = { line .. " HTTP/1.1", "Host: test", table.unpack(headers or {}) }
  lines[#lines + 1] = body and "Content-Length: " .. #body
  return table.concat(lines, "\r\n") .. "\r\n\r\n" .. (body or "")
end

--- The data of the next chunk, which is "" for the last.
function serving.chunk(conn)
  local size = tonumber(assert(conn:read_until "\r\n"), 16)
  local data = assert(conn:read(size))
  assert(conn:read(2) == "\r\n")
  return data
end

--- Reads a reply: `status`, `head`, `headers` by lower-case name and, unless `head_only`, `body`.
function serving.reply(conn, head_only)
  local head = assert(conn:read_until "\r\n\r\n")
  local reply = { head = head, status = tonumber(head:match "^HTTP/1%.1 (%d%d%d) "), headers = {} }
  assert(reply.status, head)
  for name, value in head:gmatch "\r\n([^:]+): ([^\r]*)" do
    local earlier = reply.headers[name:lower()]
    reply.headers[name:lower()] = earlier and earlier .. "\n" .. value or value
  end
  if head_only or reply.status < 200 or reply.status == 204 or reply.status == 304 then
    return reply
  elseif reply.headers["transfer-encoding"] then
    local chunks = {}
    repeat
      table.insert(chunks, serving.chunk(conn))
    until chunks[#chunks] == ""
    reply.body = table.concat(chunks)
  else
    reply.body = assert(conn:read(tonumber(reply.headers["content-length"]) or "a"))
  end
  return reply
end

--- Whether the server closes the connection, with nothing more said.
function serving.ends(conn)
  return conn:read "a" == ""
end

--- Checks that `fn` raises an error that matches, at a line of a spec.
function serving.blames(fn, pattern)
  local _, err = pcall(fn)
  assert(tostring(err):find("^[^:]*_spec%.lua:%d+: " .. pattern), err)
end

--- Answers with the method, the target and the body.
function serving.echo(request)
  return 200, ("%s %s %s"):format(request.method, request.target, request:body())
end

return serving
