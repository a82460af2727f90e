-- http.request: checks the options, and follows redirects. gmp.http.transport makes each exchange.
local arguments = require "gmp.http.arguments"
local checks = require "gmp.http.checks"
local exchange = require "gmp.http.transport"
local gmp = require "gmp"
local native = require "gmp.http.native.client"
local problem_with = require "gmp.options"
local text = require "gmp.http.text"

local insist = arguments.insist

local TIMEOUT, MAX_BODY, REDIRECTS = 30, 64 << 20, 10

---@class gmp.http.RequestOptions
---@field url? string
---@field method? string Default: GET, or POST if there is a body.
---@field headers? table<string, string|number|string[]>
---@field body? string|gmp.Buffer
---@field timeout? gmp.Duration For everything, redirects and `on_data` included. Default: 30 s.
---@field max_body? number After decompression. Default: 64 MiB, or no limit with `on_data`.
---@field on_data? fun(piece: string, response: gmp.http.Response) Takes the body as it comes.
---@field redirects? integer|boolean How many to follow. Default: 10.
---@field tls? gmp.http.TlsOptions
---@field proxy? string|boolean A URL, or `true` for the one that the environment names.

---@class gmp.http.TlsOptions
---@field cafile? string A PEM file with the authorities to trust. Default: the system's.
---@field verify? boolean `false` trusts any server.
---@field cert? string A PEM file with our certificate, and then its chain.
---@field key? string A PEM file with its key. Default: `cert`.
---@field password? string Of an encrypted key.
---@field min_version? "1.2"|"1.3"

---@class gmp.http.Response
---@field status integer
---@field headers table<string, string|string[]> By lower-case name. Only `set-cookie` is a list.
---@field body string Empty with `on_data`.
---@field url string After redirects.
---@field version "1.0"|"1.1"|"2"

--- The next exchange of a request.
---@class gmp.http.Plan
---@field url string
---@field method string
---@field headers? table
---@field body? string|gmp.Buffer
---@field timeout number
---@field max_body integer
---@field on_data? function
---@field redirects integer
---@field tls? table
---@field proxy? string|boolean

-- Checking

---@param options any
---@return table
local function check_tls(options)
  insist(arguments.is_table(options), "option 'tls' must be a table")
  arguments.keys(options, "cafile", "cert", "key", "min_version", "password", "verify")
  local verify, version = options.verify, tostring(options.min_version or "1.2")
  local minor = version:lower():match "^%s*[tlsv ]*1[._]([23])%s*$"
  insist(minor, 'option \'min_version\' must be "1.2" or "1.3"')
  insist(verify == nil or type(verify) == "boolean", "option 'verify' must be true or false")
  insist(options.cert or not options.key, "option 'cert' is missing")
  return {
    cafile = arguments.text(options.cafile, "cafile"),
    cert = arguments.text(options.cert, "cert"),
    key = arguments.text(options.key, "key"),
    password = arguments.text(options.password, "password"),
    only_tls13 = minor == "3",
    verify = verify ~= false,
  }
end

local NEEDS_LENGTH = { POST = true, PUT = true, PATCH = true }

---@param plan gmp.http.Plan
---@param method any
---@param body any
local function check_method(plan, method, body)
  if body ~= nil then
    insist(native.is_bytes(body), "option 'body' must be a string or a buffer")
  end
  if method ~= nil then
    method = type(method) == "string" and arguments.trim(method):upper()
    insist(arguments.is_token(method), "option 'method' must be a word, such as \"PUT\"")
    insist(method ~= "CONNECT", "option 'method' cannot be CONNECT: use option 'proxy'")
    insist(method ~= "HEAD" or not body or #body == 0, "a HEAD request has no body")
  end
  plan.method = method or body and "POST" or "GET"
  plan.body = body or NEEDS_LENGTH[method] and "" or nil
end

--- Most are absent from most requests, and then cost next to nothing.
---@param plan gmp.http.Plan
---@param options gmp.http.RequestOptions
local function check_options(plan, options)
  -- stylua: ignore
  local problem = problem_with(options, "url", "headers", "method", "body", "timeout", "max_body",
    "on_data", "redirects", "tls", "proxy")
  if not problem and options.headers ~= nil then
    plan.headers = checks.thaw(options.headers)
    problem = native.headers_problem(plan.headers)
  end
  if problem then
    insist(false, "%s", problem)
  end
  if options.method ~= nil or options.body ~= nil then
    check_method(plan, options.method, options.body)
  end
  local on_data, redirects, proxy = options.on_data, options.redirects, options.proxy
  if on_data ~= nil then
    insist(not checks.callable(on_data), "option 'on_data' must be a function")
    plan.on_data, plan.max_body = on_data, math.maxinteger
  end
  if options.timeout ~= nil then
    plan.timeout = arguments.duration(options.timeout, "timeout", TIMEOUT)
  end
  if options.max_body ~= nil then
    plan.max_body = arguments.count(options.max_body, "max_body", MAX_BODY)
  end
  if redirects ~= nil and redirects ~= true then
    plan.redirects = redirects and arguments.count(redirects, "redirects", REDIRECTS) or 0
  end
  if options.tls ~= nil then
    plan.tls = check_tls(options.tls)
  end
  if proxy then
    plan.proxy = proxy == true or arguments.trim(arguments.text(proxy, "proxy") --[[@as string]])
  end
end

---@param url any
---@param options any
---@return gmp.http.Plan
local function plan_of(url, options)
  local plan =
    { url = url, method = "GET", timeout = TIMEOUT, max_body = MAX_BODY, redirects = REDIRECTS }
  if type(url) == "string" then
    if options ~= nil then
      check_options(plan, options)
      insist(options.url == nil, "there are two URLs")
    end
  elseif options == nil and arguments.is_table(url) then
    check_options(plan, url)
    plan.url = url.url
    insist(type(plan.url) == "string", "option 'url' must be a string")
  else
    insist(false, "URL or table expected, got %s", options and "two arguments" or type(url))
  end
  return plan
end

-- Redirects

--- All that another origin is sent of the caller's headers. Any other might be a credential.
local IS_HARMLESS = {
  accept = true,
  ["accept-encoding"] = true,
  ["accept-language"] = true,
  ["cache-control"] = true,
  ["content-encoding"] = true,
  ["content-type"] = true,
  range = true,
  ["user-agent"] = true,
}

--- Makes the plan that of the request to which a reply redirects.
---@param plan gmp.http.Plan
---@param response gmp.http.Response
---@return boolean is_valid
local function redirect(plan, response)
  local status, location, stays =
    response.status, native.resolve(plan.url, response.headers.location --[[@as string]])
  if not location then
    return false
  end
  local becomes_get = status == 303 and plan.method ~= "HEAD"
    or status < 303 and plan.method == "POST"
  local kept = {}
  for name, value in next, plan.headers or {} do
    local key = name:lower()
    if (stays or IS_HARMLESS[key]) and not (becomes_get and key:find "^content%-") then
      kept[name] = value
    end
  end
  plan.url, plan.headers = location, kept
  if becomes_get then
    plan.method, plan.body = "GET", nil
  end
  if plan.tls and not stays then
    plan.tls.cert, plan.tls.key = nil, nil
  end
  return true
end

--- A URL may come from anywhere, so a bad one is an outcome and not an error.
---@param plan gmp.http.Plan
---@return gmp.http.Response? response
---@return string? reason
local function follow(plan)
  for _ = 0, plan.redirects do
    plan.url = text.escape_target(arguments.trim(plan.url))
    local response, reason, is_redirect = exchange(plan)
    if not (response and is_redirect) then
      return response, reason
    elseif not redirect(plan, response) then
      return nil, "the server redirected to a malformed URL"
    end
  end
  return nil, "too many redirects"
end

--- Makes a request, and waits for the whole reply.
---@param url string|gmp.http.RequestOptions
---@param options? gmp.http.RequestOptions
---@return gmp.http.Response? response Whatever its status.
---@return string? reason
return function(url, options)
  local position = options == nil and 1 or 2
  local plan = arguments.checked("request", position, plan_of, url, options)
  local finished, response, reason = gmp.real.timeout(plan.timeout, follow, plan)
  if not finished then
    return nil, "timeout"
  elseif not response then
    return nil, reason
  end
  return response
end
