local gmp = require "gmp"
local support = require "spec.support"
local check = support.check

-- Defines `go`, `advance` and `step` for each kind of clock that moves by hand.
local CLOCKS = {
  ["the manual clock"] = [[
    gmp.config { clock = "manual" }
    local go, advance = gmp.go, gmp.advance
    local function step() gmp.step(math.huge) end
  ]],
  ["a world's clock"] = [[
    local w = gmp.world()
    local function go(fn) w:go(fn) end
    local function advance(d) w:advance(d) end
    local function step() w:step(math.huge) end
  ]],
}

describe("fixed steps", function()
  for name, prelude in pairs(CLOCKS) do
    it("wake each wait in the frame that it names, on " .. name, function()
      check(prelude .. [[
        local waits = {
          gmp.sleep,
          function(d) gmp.after(d):recv() end,
          function(d) gmp.chan():recv(d) end,
          function(d) gmp.timeout(d, gmp.sleep, math.huge) end,
        }
        for _, rate in ipairs { 24, 30, 60, 90, 120, 144, 165, 240 } do
          local frame, left = 0, 0
          local function expect(frames, wait)
            left = left + 1
            go(function()
              for n = 1, 3 * rate // frames do
                wait(frames / rate)
                assert(frame == n * frames, ("%d for %d at %d Hz"):format(frame, n * frames, rate))
              end
              left = left - 1
            end)
          end
          for _, frames in ipairs { 1, 2, 7, rate } do
            for _, wait in ipairs(waits) do expect(frames, wait) end
            local ticker = nil
            expect(frames, function(d) ticker = ticker or gmp.ticker(d) ticker:recv() end)
          end
          step()
          while frame < 3 * rate do frame = frame + 1 advance(1 / rate) step() end
          assert(left == 0)
        end
      ]])
    end)
  end

  it("do not drift in an hour", function()
    local w <close> = gmp.world()
    for _ = 1, 144 * 3600 do
      w:advance(1 / 144)
    end
    assert.equal(3600, w:now())
  end)
end)

describe("gmp.frame outside a world", function()
  it("waits for the main heap's step, from any heap, and can be canceled", function()
    check [[
      gmp.config { clock = "manual" }
      local moved = gmp.chan(2)
      local function wait() moved:send(gmp.frame()) end
      gmp.go(wait)
      assert(gmp.step(60) == 0)
      gmp.advance(0.25)
      gmp.real.sleep(0.001)
      assert(#moved == 0 and gmp.step(60) == math.huge and moved:recv() == 0.25)
      gmp.spawn(wait)
      repeat gmp.step() until gmp.select { moved, gmp.real.after(0.001) } == 1
      assert(gmp.run(gmp.real.timeout, 0.001, gmp.frame) == false)
      assert(select(2, pcall(gmp.frame)):find "main goroutine")
    ]]
  end)
end)

describe("a goroutine that has yielded in a step", function()
  it("waits for the next, whatever the host's callback blocks on", function()
    check [[
      local ticks, frames, pool <close> = 0, 0, gmp.pool { size = 1 }
      gmp.go(function() while true do ticks = ticks + 1 gmp.yield() end end)
      for _, block in ipairs {
        function() pool:run(function() for _ = 1, 1e5 do end end) end,
        function() gmp.offload(gmp.sleep, 0.001) end,
        function() gmp.sleep(0.002) end,
        function() gmp.chan():recv(0.002) end,
        function() gmp.run(gmp.sleep, 0.002) end,
        function() gmp.run(function() gmp.yield() gmp.yield() end) end,
        function() gmp.fs.stat "." end,
      } do
        gmp.step(60)
        frames = frames + 1
        local began = gmp.real.now()
        block()
        assert(ticks == frames or gmp.real.now() - began > 0.9, ticks .. " in frame " .. frames)
        ticks = frames
      end
    ]]
  end)

  it("goes on if nothing else could wake that callback", function()
    check [[
      local function yielder()
        return gmp.task(function() gmp.yield() gmp.yield() return "done" end)
      end
      local task = yielder()
      gmp.go(gmp.sleep, 3600)
      gmp.step(60)
      assert(task:wait() == "done")
      gmp.go(function() for _ in gmp.ticker(0.01):iter() do end end)
      task = yielder()
      gmp.step(60)
      task:close()
      task = yielder()
      gmp.step(60)
      assert(task:wait() == "done", "a ticker could have woken it, but never does")
    ]]
  end)
end)

describe("gmp.real", function()
  for name, prelude in pairs(CLOCKS) do
    it("keeps real time beside " .. name .. ", and nests with its timeouts", function()
      check(prelude .. [[
        local real, done = gmp.real, false
        go(function()
          local began, stopped = real.now(), gmp.now()
          real.sleep(0.001)
          real.sleep_until(real.after(0.001):recv() + 0.001)
          local ticker <close> = real.ticker(3600)
          ticker:reset(0.001)
          assert(gmp.select { gmp.after(1), ticker, timeout = 1 } == 2)
          assert(real.now() - began > 0.0039 and gmp.now() == stopped)
          assert(real.timeout(0.001, gmp.timeout, 1, gmp.sleep, 2) == false)
          local function spin() while true do end end
          assert(select(2, gmp.timeout(1, real.timeout, 0.001, spin)) == false)
          local function outlast() advance(1) real.sleep(60) end
          assert(select(2, real.timeout(60, gmp.timeout, 1, outlast)) == false)
          local function shielded() advance(1) gmp.shield(real.sleep, 0.001) gmp.frame() end
          assert(gmp.timeout(1, real.timeout, 60, gmp.timeout, 5, shielded) == false)
          done = true
        end)
        repeat step() real.sleep(0.001) until done
        assert(gmp.offload(real.timeout, 0.001, gmp.sleep, 1) == false)
      ]])
    end)
  end
end)

describe("a loop that spins under a timeout on a stopped clock", function()
  it("is reported, with the way out", function()
    local runs = {}
    for i, source in ipairs {
      [[gmp.config { clock = "manual" } gmp.timeout(1, spin)]],
      [[gmp.test(function() gmp.timeout(1, function() while true do gmp.yield() end end) end)]],
      [[local w = gmp.world { seed = 1 } w:go(gmp.timeout, 1, gmp.preemptible, spin)
        while true do w:step(0.002) end]],
      [[gmp.offload(function()
          local w = gmp.world() w:go(gmp.timeout, 1, spin) w:step(math.huge)
        end)]],
    } do
      runs[i] = [[
        gmp.config { on_error = function(err, traceback) print(err, traceback) os.exit(0) end }
        local function spin() while true do end end
      ]] .. source
    end
    for _, source in ipairs(runs) do
      assert.matches("clock is stopped.*gmp%.real%.timeout.*%[running", check(source))
    end
  end)
end)

describe("a step with a budget", function()
  local prelude = [[
    local w, live, in_goroutine, cycles, inside = gmp.world(), {}, false, 0, 0
    for i = 1, 30000 do live[i] = { i } end
    local function watch()
      setmetatable({}, { __gc = function()
        cycles, inside = cycles + 1, inside + (in_goroutine and 1 or 0)
        watch()
      end })
    end
    w:go(function()
      while gmp.frame() do
        in_goroutine = true
        for i = 1, 1000 do live[i] = { i } end
        in_goroutine = false
      end
    end)
    collectgarbage "generational"
    local function run(...) watch() while cycles < 3 do w:step(...) end end
  ]]

  it("collects garbage before its goroutines run, and leaves the collector running", function()
    check(prelude .. [[
      local function parameters()
        if _VERSION == "Lua 5.4" then
          return collectgarbage("setstepmul", 100) .. " " .. collectgarbage("setpause", 200)
        end
        return collectgarbage("param", "stepmul") .. " " .. collectgarbage("param", "pause")
      end
      local before = parameters()
      run(60)
      assert(inside == 0 and collectgarbage "isrunning")
      local size = collectgarbage "count"
      for i = 1, 1e6 do live[1] = { i } end
      assert(collectgarbage "count" < 4 * size, "Lua takes over when the steps end")
      assert(parameters() == before)
    ]])
  end)

  it("leaves none of the work to its goroutines, over cycles that take many steps", function()
    check(prelude .. [[
      local slow, fell = gmp.world(), 0
      slow:go(function()
        while gmp.frame() do
          local size = collectgarbage "count"
          for i = 1, 200 do live[i] = { i } end
          fell = fell + (collectgarbage "count" < size and 1 or 0)
        end
      end)
      watch()
      while cycles < 5 do slow:step(0) end
      assert(fell == 0)
    ]])
  end)

  it("leaves the collector alone if told to, or if that is stopped", function()
    check(prelude .. [[
      run(60, { collect = false })
      assert(inside > 0)
      collectgarbage "stop"
      w:step(60)
      assert(not collectgarbage "isrunning" and collectgarbage "generational" == "generational")
    ]])
  end)
end)

describe("a host in C", function()
  it("steps a world, or the main heap, with gmprt_lua_step", function()
    check [[
      local step, NEVER, w, log = require("resumer").step, math.maxinteger, gmp.world(), {}
      for _ = 1, 2 do w:go(function() log[#log + 1] = "in" gmp.sleep(2) error("late", 0) end) end
      gmp.go(table.insert, log, "out")
      assert(step(-1, w) == 0 and #log == 1 and step(NEVER, w) == 2e9)
      assert(step(NEVER) == NEVER and table.concat(log, " ") == "in in out")
      w:advance(2)
      for _ = 1, 2 do assert(select(2, pcall(step, NEVER, w)) == "late") end
      assert(select(2, pcall(step, 1, {})):find "gmp.world expected")
    ]]
  end)

  it("is told that a world's goroutine cannot block on the state's main thread", function()
    check [[
      local probe, w <close> = require "probe", gmp.world()
      local task = w:task(probe.call_on_main, gmp.frame)
      w:step(60)
      local ok, why = task:wait()
      assert(not ok and why:find "main thread", why)
    ]]
  end)
end)

describe("gmp.test", function()
  it("finds a goroutine that is left in a heap that was there before", function()
    check [[
      local pool <close> = gmp.pool { size = 1 }
      local leftovers = { function() gmp.chan():recv() end, function() gmp.sleep(60) end }
      for _, leftover in ipairs(leftovers) do
        for _ = 1, 10 do
          pool:run(function() end)
          local ok, why = pcall(gmp.test, function() pool:run(gmp.go, leftover) end)
          assert(not ok and why:find "1 goroutine was left over", why)
          gmp.test(function() pool:run(gmp.run, type, 1) end)
        end
      end
    ]]
  end)

  it("does not blame a test for what such a heap was already doing", function()
    check [[
      local pool <close>, stop = gmp.pool { size = 1 }, gmp.atomic()
      local busy = pool:go(function() while stop:load() == 0 do gmp.yield() end end)
      pool:run(function() end)
      gmp.test(function() pool:run(function() end) end)
      stop:store(1)
      busy:wait()
    ]]
  end)
end)
