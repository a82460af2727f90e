-- Where cancellation stops code that makes no blocking call, and what it leaves whole.
local support = require "spec.support"

local function check(source)
  return support.check("gmp.config { slice = 0.002 }; " .. source)
end

-- `finished()` says whether the calls that `step` has made all ran to their end.
local short_calls = {
  ["a transfer"] = [[
    local accounts = { a = 0, b = 0 }
    local function add(name, amount) accounts[name] = accounts[name] + amount end
    local function step() add("a", -1); return add("b", 1) end
    local function finished() return accounts.a + accounts.b == 0 end]],
  ["a call with a loop of its own"] = [[
    local cells = { 0, 0, 0, 0, 0, 0, 0, 0 }
    local function step() for i = 1, #cells do cells[i] = cells[i] + 1 end end
    local function finished() return cells[1] == cells[#cells] end]],
  ["a __close handler"] = [[
    local held = 0
    local Resource = { __close = function() held = held - 1 end }
    local function step() held = held + 1; local _ <close> = setmetatable({}, Resource) end
    local function finished() return held == 0 end]],
  ["a call that catches an error"] = [[
    local open = 0
    local function fail(depth) if depth == 0 then error "no" end fail(depth - 1) end
    local function step() open = open + 1; pcall(fail, 3); for _ = 1, 5 do end; open = open - 1 end
    local function finished() return open == 0 end]],
  ["a coroutine's turn"] = [[
    local open = 0
    local step = coroutine.wrap(function()
      while true do open = open + 1; for _ = 1, 9 do end; open = open - 1; coroutine.yield() end
    end)
    local function finished() return open == 0 end]],
}

local runaways = {
  ["a loop"] = "while true do step() end",
  ["a long gsub"] = "string.gsub(text, '.', step)",
  ["a comparator's loop"] = "table.sort({ 1, 2 }, function() while true do step() end end)",
  ["a loop in a coroutine"] = "coroutine.wrap(function() while true do step() end end)()",
}

describe("cancellation", function()
  for call, definitions in pairs(short_calls) do
    for runaway, body in pairs(runaways) do
      it(("does not cut %s in %s"):format(call, runaway), function()
        check(([[
          %s
          local text = ("x"):rep(1 << 11):rep(1 << 12)
          local function run() %s end
          for round = 1, 6 do
            local caller = round %% 2 == 0 and gmp.run or function(f, ...) return f(...) end
            assert(caller(gmp.timeout, 0.001, run) == false and finished(), round)
          end
        ]]):format(definitions, body))
      end)
    end
  end

  it("stops the runaway loop at its back edge, with its body whole", function()
    check [[
      local a, b, held = 0, 0, 0
      local Resource = { __close = function() held = held - 1 end }
      for _ = 1, 20 do
        gmp.timeout(0, function()
          while true do
            a, held = a + math.abs(1), held + 1
            local _ <close> = setmetatable({}, Resource)
            b = b + math.abs(
              1)
          end
        end)
        assert(a == b and held == 0)
      end
    ]]
  end)

  it("leaves no module half required", function()
    check [[
      package.preload.tiny = function() return {} end
      for _ = 1, 30 do
        gmp.timeout(0, function() while true do package.loaded.tiny = nil; require "tiny" end end)
        package.loaded.tiny = nil
        assert(gmp.run(require, "tiny"))
      end
    ]]
  end)

  it("lets a lock become a <close> variable before it stops recursion", function()
    check [[
      local limit = gmp.semaphore(1000)
      local Permit = { __close = function() limit:release() end }
      local function take() limit:acquire(); return setmetatable({}, Permit) end
      local function walk(n)
        local _ <close> = gmp.shield(take)
        if n > 0 then walk(n - 1); walk(n - 1) end
      end
      for _ = 1, 10 do assert(gmp.timeout(0, walk, 100) == false) end
      for _ = 1, 1000 do assert(gmp.timeout(1, limit.acquire, limit)) end
    ]]
  end)

  it("stops recursion and a long gsub within a few slices", function()
    support.check [[
      local function fib(n) return n < 2 and n or fib(n - 1) + fib(n - 2) end
      local text = ("x"):rep(1 << 13):rep(1 << 12)
      for _, call in ipairs { { fib, 90 }, { string.gsub, text, ".", function() end } } do
        local began = require("probe").cpu_time()
        assert(gmp.timeout(0, table.unpack(call)) == false)
        assert(require("probe").cpu_time() - began < 30 * gmp.config().slice)
      end
    ]]
  end)

  it("lets a call that is shorter than a slice return its results", function()
    support.check [[
      gmp.config { slice = "1s" }
      local function sum() local n = 0; for i = 1, 1e6 do n = n + i end; return n end
      local _, total = gmp.timeout(0, function() gmp.shield(type, 1); return sum() end)
      assert(total == 500000500000)
    ]]
  end)

  it("counts the slice across steps whose budgets are shorter", function()
    support.check [[
      for _, budget in ipairs { 0.0002, 0.001, 0.004 } do
        local a, b = 0, 0
        local function step() a = a + 1; for _ = 1, 50 do end; b = b + 1 end
        local task = gmp.task(gmp.preemptible, function() while true do step() end end)
        gmp.step(budget)
        task:cancel()
        local began = require("probe").cpu_time()
        while select(2, task:done():recv(0)) ~= "closed" do gmp.step(budget) end
        assert(a == b and require("probe").cpu_time() - began < 30 * gmp.config().slice)
      end
    ]]
  end)

  it("stops recursion whose stack only grows", function()
    -- Lua takes quadratic time to pass an error through nested pcalls. Wine's slices are long, so
    -- there each level does some work, or the stack would grow too deep for that.
    check(([[
      local function descend() for _ = 1, %d do end; pcall(descend); pcall(descend) end
      assert(gmp.run(gmp.timeout, 0.001, descend) == false)
    ]]):format(support.windows and 5000 or 0))
  end)

  it("stops a loop in the message handler that it has caused to run", function()
    check [[
      local function spin() while true do end end
      local function catch(...) xpcall(...); gmp.sleep(60) end
      assert(gmp.timeout(0.001, catch, spin, spin) == false)
      assert(gmp.run(gmp.timeout, 0.001, catch, xpcall, spin, spin, spin) == false)
    ]]
  end)

  it("keeps a user's hook, and gives it every line", function()
    check [[
      local rounds, hits = 0, 0
      local function hook(_, line) hits = hits + (line == 5 and 1 or 0) end
      local function spin()
        while true do
          rounds = rounds + 1
        end
      end
      debug.sethook(hook, "l")
      for _ = 1, 30 do
        rounds, hits = 0, 0
        assert(gmp.timeout(0.001, spin) == false and debug.gethook() == hook)
        assert(hits - rounds <= 1 and hits >= rounds)
      end
    ]]
  end)
end)

describe("a shield", function()
  local loops = {
    ["a loop of short sleeps"] = "while true do shielded(gmp.sleep, 0.0001) end",
    ["a loop of long sleeps"] = "while true do shielded(gmp.sleep, 0.01) end",
    ["a loop of yields"] = "while true do shielded(gmp.yield) end",
    ["a loop of long computations"] = [[
      local function compute() local limit = os.clock() + 0.02; while os.clock() < limit do end end
      while true do shielded(compute) end]],
    ["a loop of clean-ups"] = [[
      while true do local _ <close> = gmp.defer(shielded, gmp.sleep, 1e-4) end]],
    ["tail calls"] = "local function f() shielded(gmp.sleep, 0.003); return f() end f()",
    ["recursion"] = [[
      local function f(n) shielded(gmp.sleep, 0.003); if n > 0 then f(n - 1); f(n - 1) end end
      f(50)]],
    ["a loop that closes tasks"] = [[
      while true do local _ <close> = gmp.task(gmp.sleep, 1) end]],
  }
  for name, body in pairs(loops) do
    it("finishes, but does not protect " .. name, function()
      check(([[
        local began, ended = 0, 0
        local function shielded(f, ...)
          gmp.shield(function(...) began = began + 1; f(...); ended = ended + 1 end, ...)
        end
        local function run() %s end
        assert(gmp.timeout(0.001, run) == false and gmp.run(gmp.timeout, 0.001, run) == false)
        assert(began == ended)
      ]]):format(body))
    end)
  end

  it("ends a loop at the first back edge after a long call, with its results", function()
    check [[
      local results = {}
      local function slow() gmp.sleep(0.02); return "result" end
      assert(not gmp.timeout(0.001, function()
        while true do results[#results + 1] = gmp.shield(slow) end
      end))
      assert(#results == 1 and results[1] == "result")
      assert(select(2, gmp.timeout(0.001, gmp.shield, slow)) == "result")
    ]]
  end)

  it("lets a clean-up of several slow shielded calls finish", function()
    check [[
      local finished
      local Resource = { __close = function()
        gmp.shield(gmp.sleep, 0.005); gmp.shield(gmp.sleep, 0.005); gmp.shield(gmp.sleep, 0.005)
        finished = tostring(true)
      end }
      gmp.timeout(0.001, function() local _ <close> = setmetatable({}, Resource); gmp.sleep(1) end)
      assert(finished)
    ]]
  end)

  it("counts a test's time", function()
    support.check [[
      gmp.test(function()
        assert(not gmp.timeout(10, function() while true do gmp.shield(gmp.sleep, 1) end end))
        assert(gmp.now() <= 12, gmp.now())
      end)
    ]]
  end)

  it("has timeouts of its own that stop loops", function()
    check [[
      local inner
      assert(not gmp.timeout(0, function()
        while true do inner = gmp.shield(gmp.timeout, 0.001, function() while true do end end) end
      end))
      assert(inner == false)
    ]]
  end)
end)

describe("a coroutine that gmp's own functions did not resume", function()
  it("is stopped under functions that were saved before gmp was loaded", function()
    support.program "saved_coroutines"
  end)

  it("is stopped if the host uses gmprt_lua_resume, or the timeout begins inside", function()
    check [[
      local resumer = require "resumer"
      local function spin() while true do end end
      local function host() error(select(2, resumer.resume(coroutine.create(spin))), 0) end
      assert(gmp.timeout(0.001, host) == false and gmp.run(gmp.timeout, 0.001, host) == false)
      assert(resumer.resume(coroutine.create(coroutine.yield), "value") == 1)
      local _, ok = resumer.resume_plainly(coroutine.create(gmp.timeout), 0.001, spin)
      assert(ok == false)
    ]]
  end)
end)

describe("a canceled loop", function()
  it("is stopped when no memory is left, each time", function()
    check [[
      local function spin() while true do end end
      local function grow(depth) return depth > 0 and not grow(depth - 1) end
      for _ = 1, 3 do
        local ok, why
        gmp.timeout(0.001, function()
          collectgarbage "stop" -- The stack keeps its room, so the hook itself needs no memory.
          grow(100)
          ok, why = require("famine").after(0, spin)
        end)
        assert(ok == false and (gmp.canceled(why) or why == "not enough memory"), why)
      end
    ]]
  end)
end)
