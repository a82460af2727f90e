-- Forks while other heaps keep taking the locks of shared objects. A child inherits whichever of
-- those are held, so each call there must end without waiting for one.
local gmp = require "gmp"
local system = require "system_calls"

local ch, mutex, waits = gmp.chan(4), gmp.mutex(), gmp.waitgroup()
local pool <close> = gmp.pool { size = 1 }
-- Unlike the C library, the sanitizers leave their allocators locked in a child. So under them, the
-- other threads stop allocating before the first fork.
local allocates = (os.getenv "GMP_SANITIZER" or "") == ""
local hammers <close> = gmp.group()
local started = gmp.waitgroup()
started:add(2)
for _ = 1, 2 do
  hammers:spawn(function()
    for round = 1, math.maxinteger do
      ch:send(1, 0)
      ch:recv(0)
      mutex:lock()
      mutex:unlock()
      waits:add(0)
      if allocates or round == 1 then
        pool:run(type, gmp.chan())
      end
      if round == 100 then
        started:done()
      end
    end
  end)
end
started:wait()
local ran = false
local function mark()
  ran = true
end

local calls = {
  { ch.send, ch, 1 },
  { ch.recv, ch, 0 },
  { ch.close, ch },
  { gmp.select, { ch, default = true } },
  { mutex.lock, mutex },
  { waits.wait, waits },
  { pool.run, pool, type, 1 },
  { hammers.wait, hammers },
  { gmp.offload, type, gmp.chan() },
  { gmp.spawn, type, gmp.chan() },
  { gmp.sleep, 0.001 },
  { gmp.yield },
  { gmp.go, mark },
  { gmp.timeout, 1, type, 1 },
  { gmp.fs.read, arg[0] },
  { gmp.process.run, { "true" } },
  { gmp.signal.notify, "USR1" },
  { gmp.dump },
}

local function child()
  for number, call in ipairs(calls) do
    local ok, message = pcall(table.unpack(call))
    assert(not ok and message:find "child of a fork", ("call %d: %s"):format(number, message))
  end
  assert(not ran, "the child ran a goroutine of its parent's")
  assert(require("probe").is_ipv6 "::1")
end

for _ = 1, tonumber(arg[1]) or 30 do
  ran = false
  gmp.go(mark)
  assert(system.in_child(child))
  gmp.yield()
end
hammers:cancel()
