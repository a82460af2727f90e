local cjson = require "cjson"
local lxp = require "lxp"
local support = require "spec.support"
local utils = require "pl.utils"

--- Runs a snippet with the global `path`. Returns what it wrote there, and what it printed.
local function record(source, suffix, setting)
  local base <close> = support.temporary()
  local path = base.path .. (suffix or ".out")
  local env = { GMPDEBUG = setting and setting .. "=" .. path }
  local ok, output = pcall(support.check, ("path = %q; "):format(path) .. source, { env = env })
  local content = utils.readfile(path, true)
  os.remove(path)
  assert(ok, output)
  return support.name_scripts(assert(content)), output
end

--- A trace's events by phase, each with the name of its `track`.
local function parse_trace(text)
  assert(utf8.len(text), "not UTF-8")
  local document = cjson.decode(text)
  local trace, tracks = { X = {}, i = {}, s = {}, f = {}, M = {} }, {}
  for _, event in ipairs(document.traceEvents) do
    tracks[event.tid or 0] = event.name == "thread_name" and event.args.name or tracks[event.tid]
    table.insert(trace[event.ph], event)
  end
  for _, event in ipairs(document.traceEvents) do
    event.track = tracks[event.tid]
  end
  trace.dropped = document.otherData.dropped
  return trace
end

local function endings(trace, name)
  local list = {}
  for _, slice in ipairs(trace.X) do
    list[#list + 1] = slice.name == name and slice.args.ended or nil
  end
  return list
end

local function slice_at(trace, point)
  for _, slice in ipairs(trace.X) do
    if slice.tid == point.tid and slice.ts <= point.ts and point.ts < slice.ts + slice.dur then
      return slice
    end
  end
end

local function assert_no_overlap(trace)
  local ends = {}
  for _, slice in ipairs(trace.X) do
    assert.is_true(slice.ts >= (ends[slice.tid] or 0) - 1e-4)
    ends[slice.tid] = slice.ts + slice.dur
  end
end

describe("gmp.trace", function()
  it("has a slice for each run, with why it ended, and arrows from waker to woken", function()
    local trace = parse_trace(record [[local trace <close> = assert(gmp.trace(path))
      local ch, done = gmp.chan(), gmp.chan()
      gmp.go(function() gmp.name "reader"; ch:recv(); gmp.yield(); done:send(1) end)
      gmp.go(function() gmp.name "writer"; ch:send(1) end)
      done:recv()]])
    assert.same({ "chan receive", "yield", "finished" }, endings(trace, "reader"))
    assert.same({ "finished" }, endings(trace, "writer"))
    assert.same({ "chan receive", "still running" }, endings(trace, "main"))
    local arrows = {}
    for i, start in ipairs(trace.s) do
      assert.equal(start.id, trace.f[i].id)
      arrows[i] = slice_at(trace, start).name .. " > " .. slice_at(trace, trace.f[i]).name
    end
    assert.same({ "writer > reader", "reader > main" }, arrows)
    assert.equal("main heap", trace.X[1].track)
    assert.equal(0, trace.dropped)
    assert_no_overlap(trace)
  end)

  it("has a track for each P, with marks for steals, hand-offs and preemptions", function()
    local trace = parse_trace(record [[gmp.config { procs = 2 }
      local trace = gmp.trace(path)
      local function await(figure)
        local before = gmp.stats()[figure]
        repeat gmp.sleep(0.005) until gmp.stats()[figure] > before
      end
      repeat
        gmp.offload(function()
          for _ = 1, 8 do gmp.spawn(string.rep, "x", 1000) end
          require("probe").block(0.01)
        end)
      until gmp.stats().steals > 0
      -- The blockers go first: while every P computes, they would run without one to hand off.
      local rounds = gmp.chan()
      for _ = 1, 3 do gmp.spawn(function() gmp.name "blocker"
        while true do require("probe").block(0.1); rounds:trysend(true); gmp.sleep(0.001) end end)
      end
      rounds:recv(); await "handoffs"; await "handoffs"; rounds:recv()
      for _ = 1, 3 do gmp.spawn(function() gmp.name "spinner"; while true do end end) end
      await "preemptions"; await "preemptions"
      trace:close()]])
    local seen = {}
    for _, mark in ipairs(trace.i) do
      seen[mark.name] = true
    end
    for _, slice in ipairs(trace.X) do
      seen[slice.track], seen[slice.name .. " " .. slice.args.ended] = true, true
    end
    -- stylua: ignore
    for _, expected in ipairs {
      "steal", "hand-off", "preemption", "P0", "P1", "main heap", "thread without a P",
      "spinner preempted", "blocker hand-off",
    } do
      assert.is_true(seen[expected], expected)
    end
    assert_no_overlap(trace)
  end)

  it("draws arrows between heaps", function()
    local trace = parse_trace(record [[local trace <close> = gmp.trace(path)
      local ch = gmp.chan()
      gmp.spawn(function() gmp.name "far"; for i = 1, 20 do ch:send(i) end end)
      for _ = 1, 20 do ch:recv() end]])
    assert.is_true(#trace.s >= 5)
    for i, start in ipairs(trace.s) do
      assert.not_equal(start.track, trace.f[i].track)
    end
  end)

  it("shows a new heap from its first goroutine on, though that never parks", function()
    local trace = parse_trace(record [[local trace <close> = gmp.trace(path)
      local ch = gmp.chan(1)
      gmp.spawn(function() gmp.name "brief"; ch:send(1) end)
      ch:recv()]])
    assert.equal(1, #endings(trace, "brief"))
  end)

  it("shows C goroutines", function()
    local trace = parse_trace(record [[local trace <close> = gmp.trace(path)
      assert(gmp.fs.read "README.md")]])
    assert.is_true(#endings(trace, "C goroutine") > 0)
  end)

  it("counts the events that it drops when the file cannot keep up #posix", function()
    local output =
      support.check [[local fifo = os.tmpname(); os.remove(fifo); os.execute("mkfifo " .. fifo)
      local gate = os.tmpname()
      local script = "exec <%s; while [ -e %s ]; do sleep 0.02; done; tail -n 1"
      local reader = io.popen(script:format(fifo, gate))
      local trace = assert(gmp.trace(fifo))
      for _ = 1, 60000 do gmp.yield() end
      os.remove(gate); os.remove(fifo)
      local totals = trace:close()
      io.write(totals.events + totals.dropped, " ", totals.dropped, " ", reader:read "a")]]
    local total, dropped, in_file = output:match '^(%d+) (%d+) .*"dropped":(%d+)}}'
    assert.equal("60001", total)
    assert.equal(dropped, in_file)
    assert.is_true(tonumber(dropped) > 0)
  end)

  it("keeps names and paths as text", function()
    local trace = parse_trace(record [[local trace <close> = gmp.trace(path)
      gmp.run(gmp.name, 'é"\\\n<\255\1')
      load("local gmp = ...; gmp.run(type, 1)", '@a"b\n\xC3')(gmp)
      gmp.run(gmp.name, "x" .. ("é"):rep(500))]])
    assert.same({ "finished" }, endings(trace, 'é"\\\n<\\xFF\\x01'))
    assert.same({ "finished" }, endings(trace, 'a"b\n\\xC3:1'))
    assert.same({ "finished" }, endings(trace, "x" .. ("é"):rep(31)))
  end)

  it("is complete JSON even if the process is killed", function()
    local file <close> = support.temporary()
    local result = support.run(
      [[gmp.trace(arg[1]); gmp.yield()
        repeat require("probe").block(0.02) until io.lines(arg[1], "a")():find "yield.*dropped"
        gmp.signal.send(gmp.process.pid(), "KILL")]],
      { args = { file.path } }
    )
    assert.equal(128 + 9, result.status)
    assert.same({ "yield" }, endings(parse_trace(utils.readfile(file.path)), "main"))
  end)
end)

--- Defines burn(seconds), all on line 1. It runs until the heaps' CPU time has grown by that much.
--- That is counted by the ticks that also take the samples, which a busy system may hold back.
local burn = "local function cpu() local sum = 0;"
  .. " for _, heap in ipairs(gmp.stats().per_heap) do sum = sum + heap.cpu end return sum end;"
  .. " local function burn(seconds) local stop = cpu() + seconds;"
  .. " repeat for _ = 1, 100000 do end until cpu() > stop end; "

--- The samples of the stacks that match.
local function samples(folded, pattern)
  local sum = 0
  for line in folded:gmatch "[^\n]+" do
    local stack, count = assert(line:match "^(.+) (%d+)$")
    sum = sum + (stack:find(pattern) and count or 0)
  end
  return sum
end

describe("gmp.profile", function()
  it("samples the main goroutine, siblings, coroutines and other heaps, but not waiting", function()
    local folded, output = record(burn .. [[local profile = assert(gmp.profile(path))
      local function heavy() burn(0.3) end
      local function light() burn(0.1) end
      heavy()
      gmp.run(function() coroutine.wrap(function() light() end)() end)
      gmp.offload(function() burn(0.1) end)
      gmp.sleep(0.2)
      io.write(profile:close().samples)]])
    local heavy = samples(folded, "^main chunk %(app%);heavy %(app:2%);burn %(app:1%);app:1")
    local light = samples(folded, "^function %(app:5%);function %(app:5%);light %(app:3%);burn")
    assert.is_true(light > 0 and heavy > light, folded)
    assert.is_true(samples(folded, "^function %(app:6%);burn") > 0, folded)
    assert.is_true(samples(folded, "sleep") < light, folded)
    assert.equal(tonumber(output), samples(folded, ""))
  end)

  it("charges a C function's time to it", function()
    local folded = record [[local text = ("a"):rep(3000)
      local profile <close> = gmp.profile(path)
      local stop = os.clock() + 0.15
      repeat text:find "a*b" until os.clock() > stop]]
    assert.is_true(samples(folded, ";app:4;find %[C%]$") > samples(folded, "") / 2, folded)
  end)

  it("leaves a debugger's hook with exactly its own events", function()
    record(burn .. [[local calls = 0
      local function counted() return 1 end
      local profile <close> = gmp.profile(path)
      debug.sethook(function(event)
        assert(event == "call" or event == "tail call", event)
        if debug.getinfo(2, "f").func == counted then calls = calls + 1 end
      end, "c")
      for _ = 1, 50 do counted(); burn(0.001) end
      debug.sethook()
      assert(calls == 50, calls)]])
  end)

  local awkward = burn
    .. [[local profile <close> = gmp.profile(path)
      load("local burn = ...; burn(0.1)", '@</text><b a="&">;\n\xFF\u{FFFE}]\93>')(burn)]]
  local as_text = [[</text><b a=\"&\">\x3B\n\xFF\xEF\xBF\xBE]] .. "]]>"

  it("keeps paths as text in folded stacks", function()
    local folded = record(awkward)
    assert.matches(";main chunk (" .. as_text .. ");burn", folded, 1, true)
    assert.truthy(utf8.len(folded))
  end)

  it("draws a flame graph that is well-formed and loads nothing", function()
    local svg = record(awkward, ".SVG")
    local elements, text = {}, {}
    local parser = lxp.new {
      StartElement = function(_, name, attributes)
        elements[name] = true
        assert.is_nil(attributes.href or attributes.src)
      end,
      CharacterData = function(_, data)
        text[#text + 1] = data
      end,
    }
    assert(parser:parse(svg))
    assert(parser:parse())
    local expected = { svg = true, style = true, script = true, g = true, title = true }
    expected.rect, expected.text = true, true
    assert.same(expected, elements)
    assert.matches("main chunk (" .. as_text .. "): ", table.concat(text), 1, true)
  end)

  it("says so when there are no samples", function()
    assert.matches("</svg>\n$", (record("gmp.profile(path):close()", ".svg")))
  end)
end)

describe("a recording", function()
  it("reports a file that cannot be written #linux", function()
    support.check(burn .. [[for _, start in ipairs { gmp.trace, gmp.profile } do
        local full = assert(start "/dev/full")
        burn(0.05)
        assert(select(2, full:close()) == "/dev/full: No space left on device")
      end]])
  end)

  it("reports a file that cannot be opened, and refuses a second of its kind", function()
    support.check(("local null = %q; "):format(support.windows and "NUL" or "/dev/null") .. [[
      for _, start in ipairs { gmp.trace, gmp.profile } do
        local none, why, errno = start "/nonexistent/out"
        assert(none == nil and why == "/nonexistent/out: No such file or directory" and errno == 2)
        assert(select(2, pcall(start, "a\0b")):find "zero byte")
        local first = assert(start(null))
        assert(select(2, pcall(start, null)):find "being recorded already")
        assert(first:close())
        local second = assert(start(null))
        first:close()
        assert(not pcall(start, null))
        assert(second:close() and second:close())
      end]])
  end)

  it("is finished when the state closes or the process exits", function()
    for _, ending in ipairs { "", "os.exit(0)", "gmp.offload(os.exit, 0)" } do
      local source = burn .. "collectgarbage(); burn(0.05); " .. ending
      assert.is_true(#parse_trace(record(source, ".json", "trace")).X > 0)
      assert.matches("burn.*</svg>\n$", (record(source, ".svg", "profile")))
    end
  end)
end)

describe("gmp.stats", function()
  it("gives each P's queue, and each heap's memory and CPU time", function()
    support.check(burn .. [[gmp.config { procs = 1 }
      local ready = gmp.chan()
      gmp.spawn(function()
        local kept = ("x"):rep(8 << 20)
        burn(0.1)
        for _ = 1, 5 do gmp.spawn(function() while true do end end) end
        ready:send(true)
        gmp.sleep(60)
      end)
      ready:recv()
      local stats
      repeat
        gmp.sleep(0.002)
        stats = gmp.stats()
      until stats.per_proc[1].queue > 0 and stats.per_heap[2].memory >= 8 << 20
      assert(#stats.per_proc == 1 and #stats.per_heap == 7 and stats.heaps == 7)
      local main, big = stats.per_heap[1], stats.per_heap[2]
      assert(main.id == 0 and big.id == 1 and big.goroutines == 1)
      assert(main.memory > 0 and main.memory < 4 << 20)
      assert(big.cpu >= 0.05 and big.cpu < os.clock(), big.cpu)]])
  end)
end)

describe("GMPDEBUG", function()
  it("prints a line for each interval of schedtrace", function()
    local result = support.run(
      [[require("probe").block_until(os.getenv "GMP_STDERR", "\n", 3)]],
      { env = { GMPDEBUG = "schedtrace=10ms", GMPMAXPROCS = 2 } }
    )
    local line = "gmp: sched %d+ms: procs=2 running=0 threads=0 heaps=1 goroutines=1 steals=0 "
      .. "handoffs=0 preemptions=0 global_queue=0 queues=%[0 0%]\n"
    local rest, count = result.stderr:gsub(line, "")
    assert.equal("", rest)
    assert.is_true(count >= 3)
  end)

  it("makes require fail, naming what is wrong", function()
    for text, expected in pairs {
      ["shedtrace=1s"] = 'GMPDEBUG: unknown key "shedtrace": the keys are dump, profile,',
      ["trace=/nonexistent/t"] = "GMPDEBUG: trace: /nonexistent/t: No such file",
      ["dump=KILL"] = "GMPDEBUG: dump: cannot dump on signal 'KILL'",
    } do
      assert.matches(expected, support.run("", { env = { GMPDEBUG = text } }).stderr, 1, true)
    end
  end)

  local function parse(text)
    require "gmp"
    return require "gmp.settings"(text, 42)
  end

  it("reads what people type", function()
    for _, text in ipairs {
      "schedtrace=100ms,trace=my run.42.json",
      " SchedTrace = 100 ms ; TRACE = my run.%p.json ;\r\n",
      "# für später\nschedtrace=100ms # often\ntrace=my run.42.json  # big",
      "schedtrace=0.1s trace='my run.42.json'",
      '\u{FEFF}"trace=my run.42.json\u{A0}schedtrace=100ms"',
      'schedtrace=“100ms”,,\ntrace= "my run.42.json",',
    } do
      assert.same({ schedtrace = 0.1, trace = "my run.42.json" }, parse(text))
    end
    assert.same({ profile = "a,b=c" }, parse 'profile="a,b=c",schedtrace=0')
  end)

  it("refuses what is ambiguous or incomplete", function()
    for text, expected in pairs {
      ["schedtrace=1000"] = "1000 has no unit",
      ["schedtrace=1,5s"] = "1 has no unit",
      ["schedtrace=1ns"] = "at least 1ms",
      ["trace"] = "trace needs a value, as in trace=trace.json",
      ["trace= profile=p"] = "trace needs a value",
      ["trace=a.json,profile"] = "profile needs a value",
      ["trace=1"] = "takes the path of a file",
      ["trace=a,trace=b"] = "given twice",
      ["trace=a,profile=a"] = "cannot both write",
      ['trace="a'] = "quotes closed",
      ["=a"] = "expected key=value",
    } do
      assert.matches(expected, select(2, pcall(parse, text)), 1, true)
    end
  end)
end)
