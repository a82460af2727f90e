-- gmp.http: an HTTP/1.1 server and a client. Each part is loaded when it is first used.
local http = {}

--- Makes a request, and waits for the whole reply.
---@param options string|table A URL, or a table with one.
---@return table? response
---@return string? reason
function http.request(options, ...)
  return require "gmp.http.client"(options, ...)
end

return http
