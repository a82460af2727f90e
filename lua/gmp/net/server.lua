-- net.serve: the accept loop, and the two kinds of crew that run its handlers.
local gmp = require "gmp"
local handlers = require "gmp.net.handler"

local server = {}

local FIRST_SWEEP = 64
local CANCEL_GRACE = 0.1 -- A handler in another heap may be stuck in a foreign call.

--- Runs the handlers of one call of `serve`. Closing it cancels those that remain, and waits.
---@class gmp.net.Crew
---@field ready fun() Blocks until there is room for another connection.
---@field start fun(conn: gmp.Conn)
---@field wait fun()

---@param handler function
---@param args table
---@param count integer
---@param limit? integer
---@return gmp.net.Crew
local function sibling_crew(handler, args, count, limit)
  local shift = handlers.shift()
  local most_before_accept = limit and limit - 1 or math.maxinteger
  return setmetatable({
    ready = function()
      shift:wait(most_before_accept)
    end,
    start = function(conn)
      shift:start(handler, conn, table.unpack(args, 1, count))
    end,
    wait = function()
      shift:wait(0)
    end,
  }, {
    __close = function()
      shift:cancel()
      gmp.shield(shift.wait, shift, 0)
    end,
  })
end

--- The pool may have other work, so this keeps its own list of tasks. It drops the finished ones
--- whenever the list has doubled, which costs less than a goroutine to watch each.
---@param handler function
---@param args table
---@param count integer
---@param pool gmp.Pool
---@return gmp.net.Crew
local function pool_crew(handler, args, count, pool)
  -- Any harmless call will do: what cannot cross is then an error now, not at the first connection.
  pool:run(handlers.is_listener, handler, table.unpack(args, 1, count))
  local conns = {} ---@type table<gmp.Task, gmp.Conn>
  local size, sweep_at = 0, FIRST_SWEEP

  ---@param waiting? boolean
  local function sweep(waiting)
    for task, conn in pairs(conns) do
      if waiting then
        task:done():recv()
      end
      if waiting or handlers.has_ended(task) then
        conn:close() -- In case the task was canceled before it began.
        conns[task], size = nil, size - 1
      end
    end
    sweep_at = math.max(2 * size, FIRST_SWEEP)
  end

  return setmetatable({
    ready = function()
      pool:ready()
    end,
    start = function(conn)
      conns[pool:go(handlers.run, handler, conn, table.unpack(args, 1, count))] = conn
      size = size + 1
      if size >= sweep_at then
        sweep()
      end
    end,
    wait = function()
      sweep(true)
    end,
  }, {
    __close = function()
      gmp.shield(function()
        for task in pairs(conns) do
          task:cancel()
        end
        gmp.timeout(CANCEL_GRACE, sweep, true)
        for _, conn in pairs(conns) do
          conn:close()
        end
      end)
    end,
  })
end

---@param condition any
---@param position integer
---@param message string
local function check(condition, position, message)
  if not condition then
    error(("bad argument #%d to 'serve' (%s)"):format(position, message), 3)
  end
end

---@param value any
---@return boolean
local function is_callable(value)
  local metatable = getmetatable(value)
  return type(value) == "function" or type(metatable) == "table" and metatable.__call ~= nil
end

local known_options = { args = true, limit = true, pool = true }

--- Calls `handler(conn, table.unpack(options.args))` in a goroutine for each connection, and closes
--- the connection afterwards. Returns once the listener is closed and the handlers have ended.
---@param listener gmp.Listener
---@param handler fun(conn: gmp.Conn, ...: any)
---@param options? gmp.net.ServeOptions
---@return true? ok
---@return string? reason
---@return integer? errno
function server.serve(listener, handler, options)
  check(handlers.is_listener(listener), 1, "gmp.listener expected, got " .. type(listener))
  check(is_callable(handler), 2, "function expected, got " .. type(handler))
  check(options == nil or type(options) == "table", 3, "table expected, got " .. type(options))
  options = options or {}
  for name in pairs(options) do
    check(known_options[name], 3, ("unknown option '%s': use args, limit or pool"):format(name))
  end
  local args, limit, pool = options.args or {}, options.limit, options.pool
  check(type(args) == "table", 3, "option 'args' must be a list")
  check(not pool or handlers.is_pool(pool), 3, "option 'pool' must be a gmp.pool")
  check(not (pool and limit), 3, "with a pool, give the limit to gmp.pool")
  local is_count = type(limit) == "number" and limit >= 1 and math.tointeger(limit)
  check(limit == nil or is_count, 3, "option 'limit' must be a positive integer")

  local count = rawget(args, "n") or #args
  local crew <close> = pool and pool_crew(handler, args, count, pool)
    or sibling_crew(handler, args, count, limit)
  while true do
    crew.ready()
    local conn, reason, errno = listener:accept(math.huge)
    if conn then
      crew.start(conn)
    elseif not (errno and handlers.is_shortage(errno)) then -- After one, accept paces itself.
      crew.wait()
      if reason == "closed" then
        return true
      end
      return nil, reason, errno
    end
  end
end

return server
