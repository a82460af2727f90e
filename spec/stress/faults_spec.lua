-- Running out of things. spec/stress/trial.lua has the scenarios, and says how they must end.
local support = require "spec.support"

local SCENARIOS = { "open", "channels", "control", "heaps", "spawn", "pool", "loops" }
table.move({ "sockets", "system", "host", "native" }, 1, 4, #SCENARIOS + 1, SCENARIOS)
SCENARIOS[#SCENARIOS + 1] = "store"
SCENARIOS[#SCENARIOS + 1] = "frozen"
SCENARIOS[#SCENARIOS + 1] = "services"
SCENARIOS[#SCENARIOS + 1] = "buffers"
SCENARIOS[#SCENARIOS + 1] = "topics"
SCENARIOS[#SCENARIOS + 1] = "sandbox"
SCENARIOS[#SCENARIOS + 1] = "worlds"

-- Every Nth call fails, starting from one that the seed chooses. scripts/stress takes them all.
local STEPS = { c = 13, lua = 197, mmap = 1, thread = 1, syscall = 1 }

for _, kind in ipairs { "c", "lua", "mmap", "thread", "syscall" } do
  describe(
    ("injected %s faults give an error and leave nothing behind #linux"):format(kind),
    function()
      local step = STEPS[kind] * (support.sanitizer == "thread" and 4 or 1)
      it("and do strike: alone, in twos, and for good", function()
        local result = support.host("faults", { args = { kind, "spawn", 0, 1 << 30 } })
        assert.equal("3\n", result.stdout)
      end)

      for _, scenario in ipairs(SCENARIOS) do
        it("in the scenario " .. scenario, function()
          local result =
            support.host("faults", { args = { kind, scenario, support.seed % step, step } })
          assert.equal(0, result.status, result.stderr:sub(-2000))
        end)
      end
    end
  )
end

if _VERSION ~= "Lua 5.4" then
  describe("a search for a C module that has run out of memory", function()
    it("leaves no handle of a closed library for the next", function()
      local output = support.check [[
        table.insert(package.searchers, 1, function() -- It fails as Lua 5.5.0's own can.
          table.remove(package.searchers, 1)
          local stale = debug.upvalueid(function() return gmp end, 1)
          debug.getregistry()._CLIBS[package.searchpath("lpeg", package.cpath)] = stale
          error("not enough memory", 0)
        end)
        print(pcall(require, "lpeg"))
        print(require("lpeg").P("a"):match "a")]]
      assert.equal("false\tnot enough memory\n2\n", output)
    end)
  end)
end

describe("under the kernel's cap #linux", function()
  local trial = [[
    local limits, resource, scenario, amount = require "limits", ...
    if resource == "address space" then
      amount = (amount * 6 << 20) + 4096 * assert(io.open "/proc/self/statm"):read "n"
    end
    local function call(...)
      assert(limits.set(resource, amount))
      local ok, why = pcall(...)
      assert(limits.set(resource))
      return true, ok, why
    end
    print(dofile "spec/stress/trial.lua"(scenario, call))
  ]]

  -- Raises the cap until the scenario succeeds, and returns how many amounts were too small.
  local function sweep(resource, scenario)
    local amount, refusals = 0, 0
    while true do
      local result = support.run(trial, { args = { resource, scenario, amount } })
      assert.equal(0, result.status, ("at %d: %s"):format(amount, result.stderr))
      if result.stdout == "true\n" then
        return refusals
      end
      amount, refusals = amount + 1 + amount // 16, refusals + 1
    end
  end

  local resources = { "descriptors", "threads", "timers" }
  resources[4] = not support.sanitizer and "address space" or nil -- Sanitizers map terabytes.
  for _, resource in ipairs(resources) do
    for _, scenario in ipairs { "spawn", "loops", "sockets" } do
      it(("on %s, the scenario %s raises or succeeds"):format(resource, scenario), function()
        local is_used = resource ~= "timers" or not support.portable_layer
        assert.equal(is_used, sweep(resource, scenario) > 0)
      end)
    end
  end
end)

describe("a message whose receiver runs out of memory", function()
  it("is lost with an error that says so, and the next one arrives", function()
    local output = support.check [[
      gmp.config { heap_limit = 1 << 20 }
      local messages = gmp.chan(2)
      messages:send(("x"):rep(2 << 20))
      messages:send "next"
      print(gmp.offload(function()
        return select(2, pcall(function() return messages:recv() end)), messages:recv()
      end))
    ]]
    assert.equal("not enough memory to receive a message, which is lost\tnext\n", output)
  end)

  it("is reported if the receiver does not catch that error", function()
    local result = support.run [[
      gmp.config { heap_limit = 1 << 20 }
      local messages = gmp.chan()
      gmp.spawn(function() messages:recv() end)
      messages:send(("x"):rep(2 << 20))
      gmp.sleep "1h"
    ]]
    assert.equal(1, result.status)
    assert.matches("uncaught error: not enough memory to receive a message", result.stderr)
  end)
end)

describe("a handle", function()
  it("may be collected where Lua has no C stack left to call its finalizer", function()
    support.check [[
      local function descend()
        for _ = 1, 10 do gmp.chan() end
        collectgarbage()
        pcall(descend)
      end
      descend()
      for n = 1, 5000 do gmp.chan(1):send(("x"):rep(n % 200)) end
    ]]
  end)

  it("that a finalizer makes while the state closes is dead to later finalizers", function()
    local script <close> = support.temporary [[
      local late
      first = setmetatable({}, { __gc = function() print(pcall(late.recv, late, 0)) end })
      local gmp = require "gmp"
      second = setmetatable({}, { __gc = function() late = gmp.chan() end })
    ]]
    local output = support.succeeded(support.execute { support.lua, script.path })
    assert.matches("^false\t.*gmp.chan expected", output)
  end)
end)

describe("the end of a script", function()
  it("reports no error from a heap whose peer it has closed", function()
    support.check [[
      local probe = require "probe"
      lingerer = setmetatable({}, { __gc = function() probe.block(0.1) end })
      local listener = assert(gmp.net.listen("tcp", "127.0.0.1:0"))
      gmp.spawn(function(address)
        assert(assert(gmp.net.dial("tcp", address)):read "l")
      end, listener:addr())
      accepted = listener:accept()
    ]]
  end)

  it("reports no error from a heap that was spawning", function()
    support.check [[
      local started = gmp.chan(1)
      gmp.config { slice = 1 }
      gmp.spawn(function()
        started:send(true)
        while true do gmp.spawn(os.time) end
      end)
      started:recv()
    ]]
  end)
end)

describe("goroutines parked under C frames", function()
  local count = ({ thread = 500, ["address,undefined"] = 5000 })[support.sanitizer] or 50000

  it(("number %d at once, or the rest fail with a clear error"):format(count), function()
    local output = support.check(
      [[
      local probe, count = require "probe", tonumber(arg[1])
      local gate, woken, refused = gmp.chan(), 0, 0
      local function wait() return gate:recv() end
      for _ = 1, count do
        gmp.go(function()
          local ok, why = pcall(probe.call, wait)
          assert(ok or why == "not enough memory", why)
          woken, refused = woken + (ok and 1 or 0), refused + (ok and 0 or 1)
        end)
      end
      local function settle()
        local ok, why = pcall(gmp.yield)
        assert(ok or why == "not enough memory", why)
      end
      settle()
      assert(woken == 0)
      gate:close()
      repeat settle() until woken + refused == count
      gmp.run(probe.call, gmp.yield)
      print(woken)
    ]],
      { args = { count } }
    )
    -- Before Linux 6.13 each stack is two mappings, of which a process may have 65,530.
    assert.is_true(tonumber(output) >= math.min(count, 30000), output)
  end)
end)
