-- Measures the costs in docs/sizing.md, on loopback. It needs 10,200 descriptors for a process.
--
--     lua bench/sizing.lua                      all of them
--     lua bench/sizing.lua plain | pool | tls   what a connection and a request cost the server
--     lua bench/sizing.lua pause MODE COUNT     the collector's longest pause among COUNT handlers
package.path = "bench/common/?.lua;" .. package.path
local gmp = require "gmp"
local measure = require "measure"

local BUSY, ROUNDS = 50, measure.scaled(2000)
local LINE = ("x"):rep(99) .. "\n"

--- How many idle connections join the busy ones. Handshakes are slow.
---@param is_secure any
---@return integer
local function idle_count(is_secure)
  return measure.scaled(is_secure and 2000 or 10000)
end

--- Starts this script again.
---@param streams "pipe"|"inherit"
---@param ... string
local function start(streams, ...)
  local options = { stdin = streams, stdout = streams, stderr = "inherit" }
  return assert(gmp.process.start({ arg[-1], arg[0], ... }, options))
end

--- The bytes in the kernel's slabs, for the whole machine.
---@return integer
local function slab_bytes()
  local info <close> = assert(io.open "/proc/meminfo")
  return info:read("a"):match "Slab:%s*(%d+)" * 1024
end

--- Reports and waits for a line after each stage: busy connections, idle ones, and requests.
---@param address string
---@param cert string?
local function client(address, cert)
  local conns, trust = {}, cert and { host = "localhost", cafile = cert }
  local function exchange(first, last)
    for i = first, last do
      assert(conns[i]:write(LINE))
    end
    for i = first, last do
      assert(conns[i]:read "L" == LINE)
    end
  end
  local function report()
    io.stdout:write("done\n"):flush()
    io.read()
  end
  for _, count in ipairs { BUSY, idle_count(cert) } do
    for i = #conns + 1, #conns + count do
      conns[i] = assert(gmp.net.dial("tcp", address))
      assert(not trust or gmp.tls.client(conns[i], trust))
      exchange(i, i)
    end
    report()
  end
  for _ = 1, ROUNDS do
    exchange(1, BUSY)
  end
  report()
end

--- The kernel's figure is the whole machine's, and is too low soon after other sockets have closed.
---@param kind "plain"|"pool"|"tls"
local function server(kind)
  local identity = kind == "tls" and require("spec.support.certificates").get "stranger" or nil
  local listener = assert(gmp.net.listen("tcp", "127.0.0.1:0"))
  gmp.go(gmp.net.serve, listener, function(conn)
    assert(not identity or gmp.tls.server(conn, identity))
    repeat
      local line = conn:read "L"
    until not (line and conn:write(line))
  end, { pool = kind == "pool" and gmp.pool() or nil })
  local function usage()
    local cpu = os.clock()
    collectgarbage()
    return { cpu, measure.resident(), slab_bytes() }
  end
  local peer = start("pipe", "client", listener:addr(), identity and identity.cert)
  assert(peer.stdout:read())
  local before = usage()
  assert(peer.stdin:write "\n" and peer.stdout:read())
  local each = usage()
  for i, value in ipairs(each) do
    each[i] = (value - before[i]) / idle_count(identity)
  end
  local cpu = os.clock()
  assert(peer.stdin:write "\n" and peer.stdout:read())
  cpu = (os.clock() - cpu) / ROUNDS / BUSY
  -- Both ends of each connection are in this kernel.
  local row = "%-5s process %.0f B, kernel %.0f B, connecting %.0f us, request %.1f us"
  print(row:format(kind, each[2], each[3] / 2, each[1] * 1e6, cpu * 1e6))
  assert(peer.stdin:write "\n" and peer:wait() == 0)
  os.exit(true)
end

--- Makes garbage until the heap has been collected twice.
---@param mode "incremental"|"generational"
---@param count integer
local function pause(mode, count)
  collectgarbage(mode)
  local never, longest = gmp.chan(), 0
  for i = 1, count do
    gmp.go(function(session)
      never:recv()
      return session
    end, { id = i })
    gmp.yield()
  end
  collectgarbage()
  local bytes, cycles, counter = collectgarbage "count" * 1024, 0, {}
  function counter.__gc()
    cycles = cycles + 1
    setmetatable({}, counter)
  end
  setmetatable({}, counter)
  while cycles < 2 do
    local began = os.clock()
    for _ = 1, 100 do
      local _ = LINE:rep(10)
    end
    longest = math.max(longest, os.clock() - began)
  end
  print(("%-12s %7d goroutines, %4.0f MB: %.1f ms"):format(mode, count, bytes / 1e6, longest * 1e3))
  os.exit(true)
end

local role, first, second = ...
if role == "client" then
  client(first, second)
elseif role == "plain" or role == "pool" or role == "tls" then
  server(role)
elseif role == "pause" then
  pause(first, math.tointeger(second))
else
  for _, kind in ipairs { "plain", "pool", "tls" } do
    assert(start("inherit", kind):wait() == 0)
  end
  for _, count in ipairs { 10000, 100000, 1000000 } do
    for _, mode in ipairs { "incremental", "generational" } do
      assert(start("inherit", "pause", mode, tostring(measure.scaled(count))):wait() == 0)
    end
  end
end
