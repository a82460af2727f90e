-- http.router. The handler holds only the routes, so it can cross heaps. Each heap has one copy of
-- those, and makes a tree of their segments at its first request.
--
-- Paths are matched with "%2F" and "%25" still escaped, so an escaped slash divides nothing.
local checks = require "gmp.http.checks"
local lpeg = require "lpeg"
local native = require "gmp.http.native.server"
local text = require "gmp.http.text"

local C, Cc, Ct, P, R, S = lpeg.C, lpeg.Cc, lpeg.Ct, lpeg.P, lpeg.R, lpeg.S

local router = {}

local ANY_METHOD <const> = "*"

--- The keys of a node's children that are no literals. No segment of a path can be either.
local NAMED <const> = "/:"
local REST <const> = "/*"

local BLANKS = S " \t" ^ 0
local METHOD = C((R("AZ", "az") + S "-_") ^ 1 + ANY_METHOD) * S " \t" ^ 1 + Cc(ANY_METHOD)
local KEY = BLANKS * METHOD * C("/" * (BLANKS * (1 - S " \t\r\n") ^ 1) ^ 0) * S " \t\r\n" ^ 0 * -1
local SEGMENTS = Ct(("/" * C((1 - P "/") ^ 0)) ^ 1)
local NAME = ":" * C((R("az", "AZ", "09") + S "_-") ^ 1) * -1

---@class gmp.http.Route
---@field key string As it was given.
---@field places table<string, integer> Which segment each param is, or begins at.

---@class gmp.http.Node
---@field children table<string, gmp.http.Node>
---@field routes table<string, gmp.http.Route> Those that end here, by method.

---@class gmp.http.Tree: gmp.http.Node
---@field exact table<string, gmp.http.Node> The nodes that only literals lead to, by path.

---@param segment string
---@param is_last boolean
---@return string? child Its key in a node.
---@return string? name_or_problem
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
  return (text.unescape(segment):gsub("[%%/]", text.escape))
end

---@param tree gmp.http.Tree
---@param path string
---@param places table<string, integer> It is filled in.
---@return gmp.http.Node? node
---@return string? problem
local function add_path(tree, path, places)
  local segments = SEGMENTS:match(path)
  local node = tree ---@type gmp.http.Node
  for i, segment in ipairs(segments) do
    local child, name = classify(segment, i == #segments)
    if not child or places[name] then
      return nil, child and "two parameters have one name" or name
    elseif name then
      places[name] = i
    end
    node.children[child] = node.children[child] or { children = {}, routes = {} }
    node, segments[i] = node.children[child], child
  end
  if not next(places) then
    tree.exact["/" .. table.concat(segments, "/")] = node
  end
  return node
end

---@param tree gmp.http.Tree
---@param key any
---@return string? problem
local function add_route(tree, key)
  local method, path = KEY:match(type(key) == "string" and key or "")
  if not method then
    return 'a route is a method and a path, such as "GET /users/:id"'
  end
  method = method:upper()
  if method ~= ANY_METHOD and not native.is_method(method) then
    return "there is no method " .. method
  end
  local route = { key = key, places = {} }
  local node, problem = add_path(tree, path, route.places)
  if not node then
    return problem
  elseif node.routes[method] then
    return ("it and '%s' match the same requests"):format(node.routes[method].key)
  end
  node.routes[method] = route
end

---@param routes table<string, gmp.http.Handler>
---@return gmp.http.Tree? tree
---@return string? problem
local function make_tree(routes)
  local tree = { children = {}, routes = {}, exact = {} }
  for key, handler in pairs(routes) do
    local problem = add_route(tree, key) or checks.callable(handler)
    if problem then
      return nil, ("route '%s': %s"):format(tostring(key), problem)
    end
  end
  return tree
end

---@param node gmp.http.Node
---@param method string
---@return gmp.http.Route?
local function route_for(node, method)
  local routes = node.routes
  return routes[method] or method == "HEAD" and routes.GET or routes[ANY_METHOD]
end

--- Calls `visit` on each node that the segments from `i` on lead to, the most specific first, until
--- it returns a route. It passes each node once at most.
---@generic T
---@param node gmp.http.Node
---@param segments string[]
---@param i integer
---@param visit fun(node: gmp.http.Node, argument: T): gmp.http.Route?
---@param argument T
---@return gmp.http.Route?
local function search(node, segments, i, visit, argument)
  local children, segment = node.children, segments[i]
  local literal, named, rest = children[segment], children[NAMED], children[REST]
  return not segment and visit(node, argument)
    or literal and search(literal, segments, i + 1, visit, argument)
    or named and segment and segment ~= "" and search(named, segments, i + 1, visit, argument)
    or rest and visit(rest, argument)
end

---@param node gmp.http.Node
---@param methods table<string, boolean>
local function note_methods(node, methods)
  for method in pairs(node.routes) do
    methods[method] = true
  end
end

---@param tree gmp.http.Tree
---@param segments? string[]
local function refuse(tree, segments)
  local methods, allowed = {}, {}
  if segments then
    search(tree, segments, 1, note_methods, methods)
  end
  methods.HEAD = methods.HEAD or methods.GET
  for method in pairs(methods) do
    allowed[#allowed + 1] = method
  end
  if #allowed == 0 then
    return 404, "Not Found\n"
  end
  table.sort(allowed)
  return 405, "Method Not Allowed\n", { Allow = table.concat(allowed, ", ") }
end

---@param route gmp.http.Route
---@param segments string[]
---@param is_escaped any
---@return table<string, string>
local function params_of(route, segments, is_escaped)
  local params = {}
  for name, place in next, route.places do
    local value = name == "*" and table.concat(segments, "/", place) or segments[place]
    params[name] = is_escaped and text.unescape(value) or value
  end
  return params
end

---@type table<table, gmp.http.Tree>
local trees = setmetatable({}, { __mode = "k" })

local route_of, split = native.route_of, SEGMENTS.match

---@param routes table<string, gmp.http.Handler>
---@param request gmp.http.Request
function router.dispatch(routes, request, ...)
  local tree = trees[routes]
  if not tree then
    tree = assert(make_tree(routes))
    trees[routes] = tree
  end
  local method, path, is_escaped = route_of(request)
  if not method then -- Its path has been assigned, or it is a table that stands for a request.
    method, path, is_escaped = request.method, request.path:gsub("%%", "%%25"), true
    request.params = {}
  end
  local node = tree.exact[path]
  local route = node and route_for(node, method)
  if not route then
    local segments = split(SEGMENTS, path)
    route = segments and search(tree, segments, 1, route_for, method)
    if not route then
      return refuse(tree, segments)
    end
    request.params = params_of(route, segments, is_escaped)
  end
  return routes[route.key](request, ...)
end

--- The routes of each router that this heap has made.
---@type table<function, table<string, gmp.http.Handler>>
local made = setmetatable({}, { __mode = "k" })

--- A copy of a router's routes, with those of the routers among them in their places.
---@param handler gmp.http.Handler
---@return table|gmp.http.Handler
function router.unfold(handler)
  if not made[handler] then
    return handler
  end
  local routes = {}
  for key, inner in pairs(made[handler]) do
    routes[key] = router.unfold(inner)
  end
  return routes
end

---@param given table<string, gmp.http.Handler>
---@return gmp.http.Handler
function router.new(given)
  checks.refuse_if("router", 1, type(given) ~= "table" and "table expected, got " .. type(given))
  checks.refuse_if("router", 1, select(2, make_tree(given)))
  local routes = {}
  for key, handler in pairs(given) do
    routes[key] = handler
  end
  local function handler(request, ...)
    return router.dispatch(routes, request, ...)
  end
  made[handler] = routes
  return handler
end

return router
