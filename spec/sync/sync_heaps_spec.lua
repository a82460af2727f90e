-- Locks, tasks, groups and pools raced across heaps, with few Ps and with many.
local support = require "spec.support"

local races = {
  ["a mutex excludes, while waiters time out around it"] = [[
    local mutex, inside, total, entries = gmp.mutex(), gmp.atomic(), gmp.atomic(), gmp.atomic()
    local group <close> = gmp.group()
    for _ = 1, 6 do
      group:spawn(function(seed)
        math.randomseed(seed)
        for _ = 1, 300 do
          gmp.timeout(math.random() * 2e-4, function()
            local _ <close> = mutex:lock()
            assert(inside:add(1) == 1)
            total:store(total:load() + 1)
            entries:add(1)
            inside:add(-1)
          end)
        end
      end, math.random(1 << 30))
    end
    group:wait()
    assert(total:load() == entries:load() and entries:load() > 0 and mutex:trylock())
  ]],

  ["a loop that is stopped at the end of its slice loses no lock"] = [[
    local mutex = gmp.mutex()
    local pool <close> = gmp.pool { size = 1 }
    gmp.config { slice = "1ms" }
    for _ = 1, 10 do
      local started = gmp.chan()
      local task = pool:go(function()
        started:close()
        while true do local _ <close> = mutex:lock() end
      end)
      started:recv()
      gmp.offload(function() task:cancel() end)
      pcall(task.wait, task)
      assert(mutex:trylock())
      mutex:unlock()
    end
  ]],

  ["a lock that crosses while it is held keeps its waiters in order"] = [[
    local mutex, order = gmp.mutex(), gmp.chan(2)
    local guard = mutex:lock()
    gmp.go(function() local _ <close> = mutex:lock(); order:send "sibling" end)
    gmp.yield()
    gmp.offload(function() mutex:unlock(); mutex:lock(); order:send "remote" end)
    guard:close()
    assert(order:recv() == "sibling" and order:recv() == "remote" and not mutex:trylock())
  ]],

  ["readers never meet a writer"] = [[
    local lock, inside = gmp.rwmutex(), gmp.atomic()
    local function visit(writing)
      local _ <close> = writing and lock:lock() or lock:rlock()
      local weight = writing and 1000 or 1
      local now = inside:add(weight)
      gmp.shield(gmp.yield)
      inside:add(-weight)
      assert(now == 1000 and writing or now < 1000)
    end
    local group <close> = gmp.group()
    for i = 1, 6 do
      group:spawn(function()
        for round = 1, 300 do
          gmp.timeout(round % 2 == 0 and 5e-5 or 60, gmp.run, visit, i <= 2)
        end
      end)
    end
    group:wait()
    assert(lock:trylock())
  ]],

  ["a semaphore keeps its permits while waiters are canceled"] = [[
    local semaphore, inside = gmp.semaphore(3), gmp.atomic()
    local pool <close> = gmp.pool { size = 4 }
    local tasks = {}
    for i = 1, 1000 do
      tasks[i] = pool:go(function()
        local _ <close> = semaphore:acquire()
        gmp.shield(function()
          assert(inside:add(1) <= 3)
          gmp.yield()
          inside:add(-1)
        end)
      end)
      tasks[math.random(math.max(1, i - 20), i)]:cancel()
      if i % 16 == 0 then gmp.sleep(1e-5) end
    end
    pool:wait()
    for _ = 1, 3 do assert(semaphore:tryacquire()) end
    assert(not semaphore:tryacquire())
  ]],

  ["a condition variable passes a turn round a ring of heaps"] = [[
    local mutex, turn = gmp.mutex(), gmp.atomic()
    local cond = gmp.cond(mutex)
    local group <close> = gmp.group()
    for seat = 0, 3 do
      group:spawn(function()
        for _ = 1, 100 do
          local _ <close> = mutex:lock()
          while turn:load() % 4 ~= seat do cond:wait() end
          turn:add(1)
          cond:broadcast()
        end
      end)
    end
    group:wait()
    assert(turn:load() == 400)
  ]],

  ["a wait group shows the work of every heap"] = [[
    local wg, total = gmp.waitgroup(), gmp.atomic()
    for round = 1, 50 do
      wg:add(4)
      for _ = 1, 4 do gmp.spawn(function() total:add(1); wg:done() end) end
      wg:wait()
      assert(total:load() == round * 4)
    end
  ]],

  ["one rate holds for all heaps"] = [[
    local start, rate = gmp.now(), gmp.rate(2000)
    local group <close> = gmp.group()
    for _ = 1, 4 do
      group:spawn(function()
        for _ = 1, 25 do
          repeat until gmp.timeout(1e-3, rate.wait, rate)
        end
      end)
    end
    group:wait()
    assert(gmp.now() - start >= 99 / 2000)
  ]],

  ["a canceled task neither loses nor duplicates a message"] = [[
    local ch, count, received = gmp.chan(), 400, {}
    local pool <close> = gmp.pool { size = 3 }
    gmp.spawn(function() for i = 1, count do ch:send(i) end end)
    while #received < count do
      local task = pool:go(function() return ch:recv() end)
      task:done():recv(math.random() * 1e-4)
      task:cancel()
      local ok, value = pcall(task.wait, task)
      assert(ok or gmp.canceled(value))
      if ok then
        received[#received + 1] = value
        assert(value == #received)
      end
    end
  ]],

  ["a group keeps its limit and its count while tasks in any heap add tasks"] = [[
    local group, inside, leaves = gmp.group { limit = 3 }, gmp.atomic(), gmp.atomic()
    local function branch(depth)
      assert(inside:add(1) <= 3)
      if depth == 0 then
        leaves:add(1)
      else
        group:go(branch, depth - 1)
        group:spawn(branch, depth - 1)
      end
      inside:add(-1)
    end
    group:go(branch, 7)
    group:wait()
    assert(leaves:load() == 128)
  ]],

  ["a pool keeps its limit and its count while tasks add tasks"] = [[
    local pool <close> = gmp.pool { size = 4, limit = 3 }
    local inside, leaves = gmp.atomic(), gmp.atomic()
    local function branch(depth)
      assert(inside:add(1) <= 3)
      gmp.yield()
      if depth == 0 then
        leaves:add(1)
      else
        pool:go(branch, depth - 1)
        pool:go(branch, depth - 1)
      end
      inside:add(-1)
    end
    pool:go(branch, 10)
    pool:wait()
    assert(leaves:load() == 1024)
  ]],

  ["a failure in one heap stops waiting, spinning and queued tasks in all"] = [[
    local group = gmp.group { limit = 5 }
    for round = 1, 5 do
      group:go(gmp.sleep, 100)
      group:go(function() while true do end end)
      group:spawn(gmp.sleep, 100)
      group:spawn(function() while true do end end)
      group:spawn(error, round)
      for _ = 1, 10 do group:spawn(error, "started after the failure") end
      assert(select(2, pcall(group.wait, group)) == round)
    end
  ]],
}

for _, procs in ipairs { 1, 2, 8 } do
  describe(("with %d Ps"):format(procs), function()
    for promise, source in require("pl.tablex").sort(races) do
      it(promise, function()
        support.check(source, { env = { GMPMAXPROCS = procs } })
      end)
    end
  end)
end
