-- The accept loop of net.serve. bindings/net/serve.c checks the arguments and runs the handlers.
local gmp = require "gmp"
local native = require "gmp.net.handler"

--- The handlers of one call. Closing it cancels those that remain, and waits for them.
---@class gmp.net.Handlers
---@field ready fun(self: gmp.net.Handlers) Blocks until there is room for another connection.
---@field wait fun(self: gmp.net.Handlers)
---@field go fun(self: gmp.net.Handlers, handler: function, conn: gmp.Conn, ...: any)
---@field submit fun(self: gmp.net.Handlers, pool: gmp.Pool, handler: function, ...: any)

--- Calls a function that may wait for room, and cancels it if the listener closes first.
---@param draining gmp.Chan
---@param fn function
---@param ... any
local function until_closed(draining, fn, ...)
  local call <close> = gmp.task(fn, ...)
  if gmp.select { call:done(), draining } == 1 then
    call:wait()
  end
end

---@param listener gmp.Listener
---@param handler fun(conn: gmp.Conn, ...: any)
---@param args? table
---@param pool? gmp.Pool
---@param drain? gmp.Duration
---@param handlers gmp.net.Handlers Closing it cancels those that outlast `drain`.
---@param draining gmp.Chan Closes with the listener.
---@return true? ok
---@return string? reason
---@return integer? errno
return function(listener, handler, args, pool, drain, handlers, draining)
  local _ <close> = handlers
  local limiter = pool or handlers
  args = args or {}
  local count = rawget(args, "n") or #args
  if pool then
    -- What cannot leave this heap, or arrive, is an error now and not at the first connection.
    native.check_crossing(handler, "handler")
    native.check_crossing({ table.unpack(args, 1, count) }, "args")
    until_closed(draining, pool.run, pool, gmp.canceled, handler, table.unpack(args, 1, count))
  end
  while true do
    if not native.has_room(limiter) then
      until_closed(draining, limiter.ready, limiter)
    end
    local conn, reason, errno = listener:accept(math.huge)
    if conn and pool then
      handlers:submit(pool, handler, conn, table.unpack(args, 1, count))
    elseif conn then
      handlers:go(handler, conn, table.unpack(args, 1, count))
    elseif not (errno and native.is_shortage(errno)) then -- After one, accept paces itself.
      if drain then
        gmp.timeout(drain, handlers.wait, handlers)
      else
        handlers:wait()
      end
      if reason == "closed" then
        return true
      end
      return nil, reason, errno
    end
  end
end
