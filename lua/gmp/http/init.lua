-- gmp.http: an HTTP/1.1 server and a client. Each part is loaded when it is first used.
require "gmp"

local http = {}

--- Makes a request, and waits for the whole reply.
---@param options string|table A URL, or a table with one.
---@return table? response
---@return string? reason
function http.request(options, ...)
  return require "gmp.http.client"(options, ...)
end

--- Answers each request with `handler(request)`, until the listener closes and they have ended.
---@param listener gmp.Listener
---@param handler gmp.http.Handler
---@param options? gmp.http.ServeOptions
---@return true? ok
---@return string? reason
---@return integer? errno
function http.serve(listener, handler, options)
  return require "gmp.http.server"(listener, handler, options)
end

--- A handler that passes each request to the most specific of these, such as "GET /users/:id".
---@param routes table<string, gmp.http.Handler>
---@return gmp.http.Handler
function http.router(routes)
  return require("gmp.http.router").new(routes)
end

--- A handler that serves the files in a folder.
---@param folder string
---@param options? gmp.http.FilesOptions
---@return gmp.http.Handler
function http.files(folder, options)
  return require("gmp.http.files").new(folder, options)
end

--- A reply of server-sent events, for a handler to return.
---@param produce fun(send: gmp.http.Send)
---@param headers? gmp.http.Headers
---@return integer status
---@return gmp.http.Body body
---@return gmp.http.Headers headers
function http.events(produce, headers)
  return require "gmp.http.events"(produce, headers)
end

--- A handler that shows the dump, the statistics and a flame graph. Keep it from the public.
---@return gmp.http.Handler
function http.debug()
  return (require "gmp.http.debug")
end

--- Every value that a query or a form has for a name, in order.
---@generic T
---@param fields table<string, T>
---@param name string
---@return T[]
function http.all(fields, name)
  return require("gmp.http.forms").all(fields, name)
end

--- Makes any text fit to be a segment of a path, or a name or a value in a query or a form.
---@param plain string|number
---@return string
function http.escape(plain)
  local is_text = type(plain) == "string" or type(plain) == "number"
  if not is_text then
    error(("bad argument #1 to 'escape' (string expected, got %s)"):format(type(plain)), 2)
  end
  return require("gmp.http.text").escape(tostring(plain))
end

return http
