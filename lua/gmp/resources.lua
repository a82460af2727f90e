-- gmp.resources: a bounded set of connections or the like, each lent to one goroutine at a time.
-- bindings/task/resources.c checks the options, and makes the userdata that has these methods.
--
-- Invariant: a resource is opened, lent and closed only by a goroutine that holds one of the
-- `size` places, or else it is idle. One is opened only when none is idle, so at most `size` exist.
local gmp = require "gmp"
local native = require "gmp.resources.native"

---@class gmp.resources.State
---@field open fun(): any, ...
---@field close fun(resource: any)
---@field places gmp.Chan Has a value for each place that is taken.
---@field closing gmp.Chan
---@field take_place table The cases of a select.
---@field idle any[] The last was used most recently, and so is the likeliest to work.
---@field is_closed boolean

---@param resource any
local function close_by_method(resource)
  if (type(resource) == "userdata" or type(resource) == "table") and resource.close then
    resource:close()
  end
end

--- In a task, so that its error is reported, and does not replace the one that ended the use.
---@param state gmp.resources.State
---@param resource any
local function dispose(state, resource)
  gmp.task(gmp.shield, state.close, resource):done():recv()
end

--- One call of `use`, from when it has a place.
---@class gmp.resources.Loan
---@field state gmp.resources.State
---@field has_place boolean
---@field resource any `false` while it has none.
local Loan = {}
Loan.__index = Loan

--- Closes the resource unless it has been given back, and frees the place even if that fails.
function Loan:__close()
  local ok, err = true, nil
  if self.resource then
    ok, err = pcall(gmp.shield, dispose, self.state, self.resource)
  end
  if self.has_place then
    self.state.places:recv(0)
  end
  if not ok then -- Memory has run out.
    error(err, 0)
  end
end

--- A function may catch its cancellation and return, with a request still unanswered.
---@param ... any The results of the function.
---@return any ...
function Loan:give_back(...)
  local state = self.state
  if not native.is_canceled() and not state.is_closed then
    state.idle[#state.idle + 1] = self.resource
    self.resource = false
  end
  return ...
end

---@param resource any
---@param ... any Why there is none.
---@return table? failure What `use` is to return.
function Loan:hold(resource, ...)
  self.resource = resource or false
  return not resource and table.pack(nil, ...) or nil
end

local Resources = {}

---@param object any
---@param method string
---@return gmp.resources.State
local function state_of(object, method)
  local message = "bad argument #1 to '%s' (gmp.resources expected, got %s)"
  return native.state_of(object) or error(message:format(method, type(object)), 3)
end

---@param state gmp.resources.State
---@param fn fun(resource: any, ...: any): ...
---@param ... any
---@return any ...
local function lend(state, fn, ...)
  ---@type gmp.resources.Loan
  local loan <close> = setmetatable({ state = state, has_place = false, resource = false }, Loan)
  loan.has_place = gmp.select(state.take_place) == 1
  if state.is_closed then
    error("use of closed resources", 4) -- Above call_in_scope and `use`.
  end
  loan.resource = table.remove(state.idle) or false
  local failure = not loan.resource and loan:hold(state.open())
  if failure then
    return table.unpack(failure, 1, failure.n)
  end
  return loan:give_back(fn(loan.resource, ...))
end

---@param fn fun(resource: any, ...: any): ...
---@param ... any
---@return any ...
function Resources:use(fn, ...)
  local state = state_of(self, "use")
  if type(fn) ~= "function" and not (getmetatable(fn) or {}).__call then
    error(("bad argument #1 to 'use' (function expected, got %s)"):format(type(fn)), 2)
  end
  return native.call_in_scope(lend, state, fn, ...)
end

---@param state gmp.resources.State
local function dispose_of_idle(state)
  while #state.idle > 0 do
    dispose(state, table.remove(state.idle))
  end
end

function Resources:close()
  local state = state_of(self, "close")
  if not state.is_closed then
    state.is_closed = true
    state.closing:close()
  end
  gmp.shield(dispose_of_idle, state)
end

---@param open fun(): any, ...
---@param close? fun(resource: any)
---@param size integer
---@return gmp.resources.State
---@return table methods
return function(open, close, size)
  local places, closing = gmp.chan(size), gmp.chan()
  local state = {
    open = open,
    close = close or close_by_method,
    places = places,
    closing = closing,
    take_place = { { places, true }, closing },
    idle = {},
    is_closed = false,
  }
  return state, Resources
end
