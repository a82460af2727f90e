-- sandbox_limits.lua PART: code that tries to outlast a sandbox's limits.
-- It prints nothing if every attempt ends as it should.
local gmp = require "gmp"

local warnings = gmp.chan(1000)
gmp.config {
  slice = 0.002,
  on_error = function(text)
    warnings:send(text)
  end,
}

local PRELUDE = [[
  function spin() while true do end end
  function closing(fn) return setmetatable({}, { __close = fn }) end
  function forever(fn, ...) while true do pcall(fn, ...) end end
  function flood() local list = {} while true do list[#list + 1] = ("x"):rep(999) .. #list end end
  kept = 42
]]

local function open(options)
  local box = gmp.sandbox(options)
  assert(box:run(PRELUDE))
  return box
end

local function await(condition)
  while not condition() do
    gmp.sleep(0.001)
  end
end

--- The next run finds the globals, and nothing of the last is left.
local function check_recovery(box, source)
  await(function()
    local stats = box:stats()
    return not stats.stuck and stats.goroutines == 0
  end)
  local ok, kept = box:run "collectgarbage() return kept"
  assert(ok and kept == 42, ("%s: then %s"):format(source, kept))
end

local function expect(reason, box, source, ...)
  local ok, why = box:run(source, ...)
  assert(not ok and why == reason, ("%s: %s, %s"):format(source, ok, why))
  check_recovery(box, source)
end

local loops = {
  "spin()",
  "local function f() return f() end f()",
  "forever(spin)",
  "forever(forever, forever, spin)",
  "table.sort({ 3, 2, 1 }, spin)",
  "forever(table.sort, { 3, 2, 1 }, function() forever(spin) end)",
  "string.gsub('x', '.', spin)",
  "forever(load, spin)",
  "xpcall(error, spin)",
  "while true do xpcall(spin, spin) end",
  "local _ <close> = closing(spin)",
  "local function f() local _ <close> = closing(f) spin() end f()",
  "setmetatable({}, { __gc = spin }) collectgarbage()",
  "for _ = 1, 99 do setmetatable({}, { __gc = function() forever(spin) end }) end collectgarbage()",
  "error(setmetatable({}, { __tostring = spin }))",
  "gmp.shield(forever, spin)",
  "local _ <close> = gmp.defer(spin) spin()",
  "forever(gmp.timeout, 0, forever, spin)",
  "gmp.timeout(0, xpcall, spin, spin) spin()",
  "forever(gmp.yield)",
  "forever(coroutine.yield)",
  "while true do coroutine.resume(coroutine.create(spin)) end",
  "coroutine.wrap(function() local _ <close> = closing(spin) spin() end)()",
  [[co = coroutine.create(function() local _ <close> = closing(spin) spin() end)
    coroutine.resume(co)]],
  "coroutine.close(co) spin()",
  "local function f() gmp.go(f) end f() gmp.sleep(3600)",
  "gmp.go(gmp.shield, forever, gmp.sleep, 3600) gmp.yield() spin()",
  "gmp.go(coroutine.wrap(function() forever(gmp.sleep, 3600) end)) gmp.yield() spin()",
  "local c = gmp.chan() gmp.go(forever, c.recv, c) forever(c.send, c, 1)",
}

local parts = {}

function parts.loops()
  local box <close> = open { cpu = 0.005 }
  for _, source in ipairs(loops) do
    expect("cpu", box, source)
  end
  assert(box:stats().halts == #loops and #warnings == 0)
end

function parts.floods()
  local MEMORY = 1 << 20
  local box <close> = open { memory = MEMORY, cpu = 3600 }
  for _, source in ipairs {
    "flood()",
    "forever(flood)",
    "while true do xpcall(flood, spin) end",
    "while true do coroutine.resume(coroutine.create(flood)) end",
    "forever(coroutine.wrap(flood))",
    "forever(load, flood)",
    "local _ <close> = closing(flood) flood()",
    "setmetatable({}, { __gc = flood }) collectgarbage()",
    "return ('x'):rep(1 << 30)",
    "local function f() return 1 + f() end f()",
    "gmp.go(flood) gmp.sleep(3600)",
    "forever(gmp.go, spin)",
    "while true do gmp.go(gmp.shield, gmp.sleep, 3600) gmp.yield() end",
    "while true do gmp.go(coroutine.wrap(gmp.sleep), 3600) gmp.yield() end",
    "local c = gmp.chan(1 << 30) forever(c.send, c, 1)",
    "local l = {} while true do l[#l + 1] = gmp.chan(128) for i = 1, 128 do l[#l]:send(i) end end",
    "local list, text = {}, ('x'):rep(255) for i = 1, 3e4 do list[i] = text end return list",
  } do
    expect("memory", box, source)
  end
  for value, size in pairs { ["1"] = 16, ["{}"] = 64, ["('x'):rep(5000)"] = 5000 } do
    local own <close> = open { memory = MEMORY, cpu = 3600 }
    local out = gmp.chan(1 << 30)
    local ok, why = own:run("local out = ... forever(out.send, out, " .. value .. ")", out)
    assert(not ok and why == "memory" and #out > 0 and #out * size < 2 * MEMORY, value)
    while out:recv(0) do
    end
    check_recovery(own, value)
  end
  assert(#warnings == 0)
end

function parts.full()
  local box <close> = open { memory = 1 << 20, cpu = 3600 }
  for _, item in ipairs { "list", "list", "list, gmp.chan()", "list, tostring {}" } do
    local ok, why = box:run("while true do list = { " .. item .. " } end")
    assert(not ok and why == "memory", why)
    assert(select(2, box:run "return kept") == 42, item)
    assert(box:run "list = nil", item)
  end
  assert(box:run "collectgarbage() return ('x'):rep(1e5)")
end

function parts.between()
  local box <close> = open { cpu = 0.02, name = "mod" }
  for _, source in ipairs {
    "gmp.go(forever, spin)",
    "gmp.go(forever, gmp.yield)",
    "local c = gmp.chan() c:close() gmp.go(forever, c.recv, c)",
    "local c = gmp.chan() gmp.go(forever, c.recv, c) gmp.go(forever, c.send, c, 1)",
  } do
    assert(box:run(source))
    assert(warnings:recv() == "mod was halted between runs, at its limit: cpu")
    check_recovery(box, source)
  end
  local small <close> = open { memory = 1 << 20, cpu = 3600 }
  assert(small:run "gmp.go(flood)")
  assert(warnings:recv():find "limit: memory$")

  -- Its queue is never empty, and the events take several budgets in all.
  for _, receive in ipairs { "events:recv()", "gmp.select { events }", "events:iter()(events)" } do
    local events, done = gmp.chan(1000), gmp.chan(10)
    local source = "local events, done = ... gmp.go(function() while %s do "
      .. "for _ = 1, 1e4 do end done:trysend(true) end end)"
    local server <close> = open { cpu = 0.02 }
    while events:trysend(1) do
    end
    assert(server:run(source:format(receive), events, done))
    while server:stats().cpu < 0.06 do
      assert(server:stats().halts == 0, receive)
      events:trysend(1, 0.01)
    end
    assert(done:recv() and server:stats().halts == 0, receive)
  end
end

function parts.close()
  local boxes, runs = {}, {}
  for i, source in ipairs {
    "forever(spin)",
    "xpcall(error, spin)",
    "gmp.shield(forever, gmp.sleep, 3600)",
    "local _ <close> = closing(spin) gmp.sleep(3600)",
    "setmetatable({}, { __gc = spin }) collectgarbage()",
    "last = setmetatable({}, { __gc = spin }) gmp.sleep(3600)",
    "coroutine.wrap(function() local _ <close> = closing(spin) gmp.sleep(3600) end)()",
  } do
    local began = gmp.chan()
    boxes[i] = open { cpu = math.huge }
    runs[i] = gmp.task(boxes[i].run, boxes[i], "(...):send(true) " .. source, began)
    began:recv()
    gmp.sleep(0.001)
    boxes[i]:close()
    local ok, why = runs[i]:wait()
    assert(not ok and why == "closed", source)
  end
  await(function()
    return gmp.stats().heaps == 1
  end)
  assert(#warnings == 0)
end

-- At each try the back reference calls memcmp, where ThreadSanitizer lets signals in.
local function backtrack(size)
  return ("string.find(('a'):rep(%d), '(a).-.-.-%%1b')"):format(size)
end

function parts.returns()
  local box <close> = open { cpu = 0.04 }
  local size = 32
  repeat
    await(function()
      return box:stats().goroutines == 0
    end)
    size = size + size // 8
    local ok, why = box:run(backtrack(size) .. " spin()")
    assert(not ok and why == "cpu", why)
  until box:stats().stuck
  check_recovery(box, "a long call")
end

function parts.unheard()
  local heard <close> = open { cpu = 0.04, name = "heard" }
  assert(select(2, heard:run(backtrack(1e5))) == "cpu")
  local box <close>, start = open { cpu = 0.04, name = "mod" }, gmp.chan()
  assert(box:run("local c = ... gmp.go(function() c:recv() " .. backtrack(1e5) .. " end)", start))
  start:send(true)
  assert(warnings:recv() == "mod is stuck between runs, in a C call that cannot be interrupted")
  assert(box:stats().stuck and #warnings == 0)
end

-- Every sandbox has a goroutine before any is stuck, so refusing runs does not bound these.
function parts.crowd()
  local MOST, COUNT = 32, 64
  gmp.config { procs = 1 }
  local boxes, start = {}, gmp.chan()
  for i = 1, COUNT do
    boxes[i] = open { cpu = 0.04 }
    assert(
      boxes[i]:run("local c = ... gmp.go(function() c:recv() " .. backtrack(1e5) .. " end)", start)
    )
  end
  for _ = 1, MOST do
    start:send(true)
  end
  local halted = 0
  for _ = 1, COUNT do
    local warning = warnings:recv()
    if not warning:find "is stuck between runs" then
      assert(warning:find "halted between runs.*too many sandboxes are stuck", warning)
      halted = halted + 1
      assert(halted < COUNT - MOST or not start:trysend(true))
    end
  end
  assert(halted == COUNT - MOST)
end

-- The script ends with threads still stuck.
function parts.stuck()
  local MOST, COUNT = 8, 15
  gmp.config { procs = 2 }
  local closed, began = open { cpu = math.huge }, gmp.chan(1)
  local run = gmp.task(closed.run, closed, "(...):send(true) " .. backtrack(1e5), began)
  began:recv()
  closed:close()
  assert(select(2, run:wait()) == "closed")

  local boxes = {}
  for i = 1, COUNT do
    boxes[i] = open { cpu = 0.04 }
  end
  local first = gmp.task(boxes[1].run, boxes[1], backtrack(1e5))
  local is_answered = false
  gmp.go(function()
    assert(select(2, first:wait()) == "cpu")
    is_answered = true
  end)
  while not is_answered do -- The host's frames go on meanwhile.
    gmp.step(0.002)
  end
  assert(boxes[1]:stats().stuck and select(2, boxes[1]:run "return 1") == "cpu")

  -- Two runs that begin together may both find room for one more.
  local TOO_MANY = "too many sandboxes are stuck in C calls that cannot be interrupted"
  local stuck = 1
  for i = 2, COUNT, 2 do
    local other = gmp.task(boxes[i].run, boxes[i], backtrack(1e5))
    local _, why = boxes[i + 1]:run(backtrack(1e5))
    local _, other_why = other:wait()
    assert((why == "cpu" or why == TOO_MANY) and (other_why == "cpu" or other_why == TOO_MANY))
    stuck = stuck + (boxes[i]:stats().stuck and 1 or 0) + (boxes[i + 1]:stats().stuck and 1 or 0)
  end
  assert(stuck >= MOST - 1 and stuck <= MOST + 1, stuck)
  assert(select(2, boxes[COUNT]:run "return 1") == TOO_MANY)
  assert(select(2, pcall(gmp.sandbox)):find(TOO_MANY))
  assert(gmp.offload(math.abs, -1) == 1)
end

parts[...]()
