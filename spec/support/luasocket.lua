-- For programs that test LuaSocket under gmp. Loading this installs the adapter for good.
local gmp = require "gmp"
local socket = require "socket"
gmp.socket.install()

local tools = {}

--- Returns the two ends of a connection.
function tools.pair()
  local server = assert(socket.bind("127.0.0.1", 0))
  local near = assert(socket.connect(server:getsockname(), select(2, server:getsockname()) + 0))
  local far = assert(server:accept())
  server:close()
  return near, far
end

--- Starts a task, and lets it run until it blocks.
function tools.begin(...)
  local task = gmp.task(...)
  gmp.yield()
  return task
end

--- Raises unless the results of a call are `expected`.
function tools.same(expected, ...)
  for i = 1, math.max(3, select("#", ...)) do
    local got = select(i, ...)
    if got ~= expected[i] then
      error(("result %d is %s, not %s"):format(i, got, expected[i]), 2)
    end
  end
end

return tools
