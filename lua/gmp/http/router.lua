-- http.router. An lpeg pattern cannot cross heaps, so the handler holds only the routes. Each heap
-- has one copy of those, and compiles it at its first request.
--
-- Paths are matched with "%2F" and "%25" still escaped, so an escaped slash divides nothing.
local checks = require "gmp.http.checks"
local lpeg = require "lpeg"
local native = require "gmp.http.native.server"
local text = require "gmp.http.text"

local C, Cc, Cg, Ct, P, R, S = lpeg.C, lpeg.Cc, lpeg.Cg, lpeg.Ct, lpeg.P, lpeg.R, lpeg.S

local router = {}

--- The kinds of segment, from the most specific to the least.
local LITERAL, NAMED, REST = "1", "2", "3"

local ANY_METHOD <const> = "*"

local BLANKS = S " \t" ^ 0
local METHOD = C((R("AZ", "az") + S "-_") ^ 1 + ANY_METHOD) * S " \t" ^ 1 + Cc(ANY_METHOD)
local KEY = BLANKS * METHOD * C("/" * (BLANKS * (1 - S " \t\r\n") ^ 1) ^ 0) * S " \t\r\n" ^ 0 * -1
local SEGMENTS = Ct(("/" * C((1 - P "/") ^ 0)) ^ 1)
local NAME = ":" * C((R("az", "AZ", "09") + S "_-") ^ 1) * -1

---@class gmp.http.Route
---@field key string As it was given.
---@field method string
---@field rank string The kinds of its segments. Of two routes that match, the lesser wins.
---@field shape string Two routes have the same one if they match the same paths.
---@field pattern any Captures the params.
---@field handler gmp.http.Handler

---@param segment string
---@param is_last boolean
---@return string? kind
---@return string text_or_problem A name, or the literal as it is matched.
local function classify(segment, is_last)
  if segment == "*" and is_last then
    return REST, "*"
  elseif segment:find "^:" then
    local name = NAME:match(segment)
    return name and NAMED, name or "a :name must be a whole segment of letters, digits, _ and -"
  elseif segment:find("*", 1, true) then
    return nil, "* must be the whole of the last segment"
  elseif segment:find "^{.*}$" or segment:find "^<.*>$" then
    return nil, "write a parameter as :name"
  elseif segment:find "[?#]" then
    return nil, "a route has no query: the handler reads request.query"
  end
  return LITERAL, (text.unescape(segment):gsub("[%%/]", text.escape))
end

---@param kind string
---@param word string
local function pattern_for(kind, word)
  if kind == LITERAL then
    return P("/" .. word)
  elseif kind == NAMED then
    return "/" * Cg(C((1 - P "/") ^ 1) / text.unescape, word)
  end
  return ("/" + P(-1)) * Cg(C(P(1) ^ 0) / text.unescape, word)
end

---@param key any
---@return gmp.http.Route? route
---@return string? problem
local function parse(key)
  local method, path = KEY:match(type(key) == "string" and key or "")
  if not method then
    return nil, 'a route is a method and a path, such as "GET /users/:id"'
  end
  local route = { key = key, method = method:upper(), rank = "", shape = "", pattern = P(true) }
  local segments, names = SEGMENTS:match(path), {}
  for i, segment in ipairs(segments) do
    local kind, word = classify(segment, i == #segments)
    if not kind or kind == NAMED and names[word] then
      return nil, kind and "two parameters have one name" or word
    end
    names[word] = names[word] or kind == NAMED
    route.rank = route.rank .. kind
    route.shape = route.shape .. "/" .. (kind == LITERAL and word or "%" .. kind)
    route.pattern = route.pattern * pattern_for(kind, word)
  end
  if route.method ~= ANY_METHOD and not native.is_method(route.method) then
    return nil, ("there is no method %s"):format(route.method)
  end
  return route
end

---@param routes table<string, gmp.http.Handler>
---@return gmp.http.Route[]? parsed
---@return string? problem
local function parse_all(routes)
  local parsed, taken = {}, {}
  for key, handler in pairs(routes) do
    local route, problem = parse(key)
    problem = problem or checks.callable(handler)
    if problem or not route then
      return nil, ("route '%s': %s"):format(tostring(key), problem)
    end
    local claim = route.method .. " " .. route.shape
    if taken[claim] then
      return nil, ("the routes '%s' and '%s' match the same requests"):format(taken[claim], key)
    end
    route.handler, taken[claim], parsed[#parsed + 1] = handler, key, route
  end
  return parsed
end

--- The routes for one method.
---@class gmp.http.Choice
---@field exact table<string, gmp.http.Handler> Those without params, by path.
---@field pattern any The others. Captures the handler and the params.

--- How well a route's method suits a request's, best first; or nil.
---@param route gmp.http.Route
---@param method string
---@return integer?
local function fit(route, method)
  return route.method == method and 1
    or route.method == "GET" and method == "HEAD" and 2
    or route.method == ANY_METHOD and 3
    or nil
end

--- Halving keeps lpeg's copying, and its recursion, small.
---@param patterns any[]
---@param first integer
---@param last integer
local function either(patterns, first, last)
  if first >= last then
    return first == last and patterns[first] or P(false)
  end
  local middle = (first + last) // 2
  return either(patterns, first, middle) + either(patterns, middle + 1, last)
end

---@param parsed gmp.http.Route[]
---@param method string
---@return gmp.http.Choice
local function choice_for(parsed, method)
  local suitable, exact, patterns = {}, {}, {}
  for _, route in ipairs(parsed) do
    suitable[#suitable + 1] = fit(route, method) and route or nil
  end
  table.sort(suitable, function(a, b)
    return a.rank < b.rank or a.rank == b.rank and fit(a, method) < fit(b, method)
  end)
  for _, route in ipairs(suitable) do
    if route.rank:find("[^" .. LITERAL .. "]") then
      patterns[#patterns + 1] = Cc(route.handler) * Ct(route.pattern) * -1
    else
      exact[route.shape] = exact[route.shape] or route.handler
    end
  end
  return { exact = exact, pattern = either(patterns, 1, #patterns) }
end

---@param routes table<string, gmp.http.Handler>
---@return table<string, gmp.http.Choice> choices By method.
local function compile(routes)
  local parsed = assert(parse_all(routes))
  local choices = { [ANY_METHOD] = choice_for(parsed, ANY_METHOD), HEAD = choice_for(parsed, "HEAD") }
  for _, route in ipairs(parsed) do
    choices[route.method] = choices[route.method] or choice_for(parsed, route.method)
  end
  return choices
end

---@type table<table, table<string, gmp.http.Choice>>
local compiled = setmetatable({}, { __mode = "k" })

---@param choices table<string, gmp.http.Choice>
---@param path string
local function refuse(choices, path)
  local allowed = {}
  for method, choice in pairs(choices) do
    allowed[#allowed + 1] = (choice.exact[path] or choice.pattern:match(path)) and method or nil
  end
  if #allowed == 0 then
    return 404, "Not Found\n"
  end
  table.sort(allowed)
  return 405, "Method Not Allowed\n", { Allow = table.concat(allowed, ", ") }
end

local route_of = native.route_of

---@param routes table<string, gmp.http.Handler>
---@param request gmp.http.Request
function router.dispatch(routes, request, ...)
  local choices = compiled[routes]
  if not choices then
    choices = compile(routes)
    compiled[routes] = choices
  end
  local method, path = route_of(request)
  if not method then -- The path has been assigned, or this is a table that stands for a request.
    method, path = request.method, request.path:gsub("%%", "%%25")
  end
  local choice = choices[method] or choices[ANY_METHOD]
  local handler, params = choice.exact[path], nil
  if not handler then
    handler, params = choice.pattern:match(path)
    if not handler then
      return refuse(choices, path)
    end
  end
  if params or type(request) == "table" then
    request.params = params or {}
  end
  return handler(request, ...)
end

---@param given table<string, gmp.http.Handler>
---@return gmp.http.Handler
function router.new(given)
  checks.refuse_if("router", 1, type(given) ~= "table" and "table expected, got " .. type(given))
  checks.refuse_if("router", 1, select(2, parse_all(given)))
  local routes = {}
  for key, handler in pairs(given) do
    routes[key] = handler
  end
  return function(request, ...)
    return router.dispatch(routes, request, ...)
  end
end

return router
