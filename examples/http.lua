-- http.lua [ADDRESS]: an HTTP server on all cores (default 127.0.0.1:8080). Ctrl-C lets the
-- requests that have begun finish. It needs the rock gmp-http.
--
--   curl http://127.0.0.1:8080/hello/Ann
--   curl -F file=@README.md http://127.0.0.1:8080/upload
--   curl -N http://127.0.0.1:8080/clock
--   wrk -c 100 -d 5s http://127.0.0.1:8080/
local gmp = require "gmp"
local http = require "gmp.http"

local routes = {}

routes["GET /"] = function()
  return 200, "Hello from gmp\n"
end

routes["GET /hello/:name"] = function(request)
  return 200, ("%s, %s\n"):format(request.query.greeting or "Hello", request.params.name)
end

routes["POST /upload"] = function(request)
  local form, why = request:form()
  if not form or type(form.file) ~= "table" then
    return 400, (why or "the form has no file named 'file'") .. "\n"
  end
  return 200, ("%s has %d bytes\n"):format(form.file.filename, #form.file.data)
end

--- Sends the time each second, until the server stops. A client that goes away cancels it.
routes["GET /clock"] = function(request)
  return http.events(function(send)
    local ticker <close> = gmp.ticker "1s"
    repeat
      send(os.date "!%H:%M:%S")
    until gmp.select { ticker, request:draining() } == 2
  end)
end

local listener, why = gmp.net.listen("tcp", arg[1] or "127.0.0.1:8080")
if not listener then
  io.stderr:write("http: ", why, "\n")
  os.exit(1)
end

local signals <close> = gmp.signal.notify("INT", "TERM")
gmp.go(function()
  signals:recv()
  listener:close()
end)

print("listening on " .. listener:addr())
io.flush()
local pool <close> = gmp.pool()
assert(http.serve(listener, http.router(routes), { pool = pool, drain = "5s" }))
