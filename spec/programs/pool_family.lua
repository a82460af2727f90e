-- pool_family.lua CASE: whether closing a pool cancels a goroutine, in the less obvious cases.
local gmp = require "gmp"

local case = ...
local started, gate, outcomes = gmp.chan(2), gmp.chan(), gmp.chan(2)

local function await_gate()
  started:send(true)
  local ok, err = pcall(gate.recv, gate)
  assert(ok or gmp.canceled(err), err)
  gmp.shield(outcomes.send, outcomes, ok and "finished" or "canceled")
end

--- Closes the pool, and opens the gate only once what `init` started has been canceled.
local function close_then_open(pool)
  local closing = gmp.task(pool.close, pool)
  assert(outcomes:recv() == "canceled")
  gate:close()
  closing:wait()
end

if case == "run" or case == "offload" then
  local function init()
    gmp.go(function()
      gmp.shield(gmp[case], function()
        started:send(true)
        gate:recv()
      end)
      gmp.shield(outcomes.send, outcomes, "finished")
    end)
    gmp.go(await_gate)
  end
  local pool = gmp.pool { size = 1, init = init }
  started:recv()
  started:recv()
  close_then_open(pool)
  assert(outcomes:recv() == "finished")
elseif case == "dropped" then
  local function init()
    local _ <close> = outcomes
    started:send(true)
    gmp.sleep(100)
  end
  local task = gmp.run(function()
    return gmp.pool({ size = 1, init = init }):on(1):go(print)
  end)
  started:recv()
  collectgarbage()
  collectgarbage()
  task:cancel()
  outcomes:recv()
elseif case == "still queued" then
  local group = gmp.group { limit = 1 }
  local holder = group:go(gmp.sleep, 100)
  local function init()
    return group:go(error, "began")
  end
  local pool = gmp.pool { size = 1, init = init }
  local init_task_done = pool:run(function()
    group:go(outcomes.send, outcomes, "finished")
    return gmp.state():done()
  end)
  local closing = gmp.task(pool.close, pool)
  init_task_done:recv()
  holder:cancel()
  closing:wait()
  assert(outcomes:recv() == "finished")
else
  -- A group's queue holds a task from `init` and one from a task of the pool, in either order.
  local place, turn, queued = gmp.chan(), gmp.chan(), gmp.chan()
  local function init()
    local group = gmp.group { limit = 2 }
    group:go(place.recv, place)
    group:go(place.recv, place)
    gmp.go(function()
      turn:recv()
      group:go(await_gate)
      queued:close()
    end)
    return group
  end
  local pool = gmp.pool { size = 1, init = init }
  if case ~= "task first" then
    turn:close()
    queued:recv()
  end
  pool:run(function()
    gmp.state():go(await_gate)
  end)
  if case == "task first" then
    turn:close()
    queued:recv()
  end
  place:close()
  started:recv()
  started:recv()
  close_then_open(pool)
  assert(outcomes:recv() == "finished")
end

while gmp.stats().heaps > 1 do
  gmp.sleep "1ms"
end
