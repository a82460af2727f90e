---@meta gmp.http.native.server
-- The HTTP server's types, and its part in C: see docs/http.md.

--- Sends its arguments at once. If the client has gone, it raises the handler's cancellation.
---@alias gmp.http.Write fun(...: string|number|gmp.Buffer): ok: true?, reason: string?

---@alias gmp.http.Body string|gmp.Buffer|fun(write: gmp.http.Write)

--- By name, in any case. A list makes a line for each; `false` takes a default away.
---@alias gmp.http.Headers table<string, string|number|false|string[]>

---@alias gmp.http.Handler fun(request: gmp.http.Request, ...: any): status: integer?, body: gmp.http.Body?, headers: gmp.http.Headers?

--- Any other field may be assigned too.
---@class gmp.http.Request
---@field method string
---@field path string Decoded.
---@field target string The path and the query, as they came.
---@field version "1.1"|"1.0"
---@field query table<string, string> The first value of each name: see `http.all`.
---@field headers table<string, string> By lower-case name. Repeats are joined.
---@field params table<string, string> From the router.
---@field peer string
---@field tls? gmp.tls.Info
---@field [any] any
local Request = {}

--- The whole body. If that cannot be had, the handler is canceled.
---@return string body
function Request:body() end

--- The next piece of the body, and then nil.
---@return string? piece
function Request:read() end

--- The fields of a URL-encoded or multipart body.
---@return table<string, string|gmp.http.Upload>? form
---@return string? reason
function Request:form() end

---@return table<string, string>
function Request:cookies() end

--- A channel that closes with the listener.
---@return gmp.Chan
function Request:draining() end

-- The rest is for the rock's own modules. bindings/http/server/ describes each function.

---@class gmp.http.Server
---@class gmp.http.Session

---@alias gmp.http.Step fun(session: gmp.http.Session, ...: any): step: integer, value: any, body: any

---@class gmp.http.native.server
---@field define fun(hooks: table<string, function>, members: table)
---@field date fun(seconds: integer): string
---@field is_method fun(name: string): boolean
---@field new fun(limits: table): gmp.http.Server
---@field open fun(server: gmp.http.Server, conn: gmp.Conn): gmp.http.Session, gmp.Buffer
---@field look fun(server: gmp.http.Server): is_busy: boolean, must_sweep: boolean
---@field drain fun(server: gmp.http.Server)
---@field close_idle fun(server: gmp.http.Server)
---@field received gmp.http.Step
---@field written gmp.http.Step
---@field reply gmp.http.Step
---@field streamed gmp.http.Step
---@field read gmp.http.Step
---@field frame fun(session: gmp.http.Session, size: integer): before: string?, after: string
---@field fill fun(session: gmp.http.Session, ...: any)
---@field stop_reading fun(session: gmp.http.Session)
---@field watched fun(session: gmp.http.Session, ...: any): boolean?
---@field lose fun(session: gmp.http.Session)
---@field flush fun(session: gmp.http.Session): string?
---@field take_over fun(session: gmp.http.Session, request: gmp.http.Request, ...: any): output: string?, input: string
---@field set_successor fun(request: gmp.http.Request, successor: any)
---@field finish fun(session: gmp.http.Session, has_failed: boolean): gmp.Conn?, string, boolean, function?, any
---@field route_of fun(request: any): method: string?, path: string, is_escaped: boolean
---@field query_of fun(request: gmp.http.Request): string
---@field kept fun(request: gmp.http.Request): table
---@field session_of fun(request: gmp.http.Request): gmp.Conn, gmp.http.Session?
local native = {}

---@param request gmp.http.Request
---@return table<string, string>
function native.headers_of(request) end

return native
