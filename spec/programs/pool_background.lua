-- Closing a pool cancels all that its `init` started, however indirectly, and nothing else.
local gmp = require "gmp"

local started, cleaned = gmp.waitgroup(), gmp.atomic()

local function idle()
  local _ <close> = gmp.defer(function()
    gmp.run(gmp.sleep, "1ms")
    cleaned:add(1)
  end)
  started:done()
  gmp.sleep(100)
end

local function init()
  local requests = gmp.chan()
  gmp.go(idle)
  gmp.task(idle)
  gmp.go(gmp.go, idle)
  gmp.spawn(gmp.go, idle)
  gmp.group():spawn(idle)
  gmp.go(function()
    for reply in requests:iter() do
      reply:send "served"
    end
  end)
  return requests
end

local function await_heaps(count)
  while gmp.stats().heaps > count do
    gmp.sleep "1ms"
  end
end

local function await_cleaned(count)
  while cleaned:load() < count do
    gmp.sleep "1ms"
  end
end

started:add(10)
local pool, gate = gmp.pool { size = 2, init = init }, gmp.chan()
started:wait()
pool:run(gmp.go, function()
  gate:send "carried on"
end)
local began = gmp.now()
pool:close()
assert(cleaned:load() == 10 or gmp.now() - began >= 1) -- It waits for a second at most.
await_cleaned(10)
assert(gate:recv() == "carried on")
await_heaps(1)

-- A pool that is dropped finishes its tasks first, and they may need those goroutines.
local replies = gmp.chan()
local function submit_and_drop()
  started:add(10)
  gmp.pool({ size = 2, init = init }):go(function()
    gate:recv()
    local reply = gmp.chan()
    gmp.state():send(reply)
    replies:send(reply:recv())
  end)
  started:wait()
end
gmp.run(submit_and_drop)
collectgarbage()
await_cleaned(15) -- The other heap has ended.
gate:close()
assert(replies:recv() == "served")
await_heaps(1)
assert(cleaned:load() == 20)

-- Closing at once leaves nothing either, although most of them have not yet begun.
started:add(10)
gmp.pool({ size = 2, init = init }):close()
await_heaps(1)
