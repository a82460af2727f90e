local gmp = require "gmp"
local support = require "spec.support"

describe("gmp.go", function()
  it("returns nothing, before the function has run", function()
    local ran, done = false, gmp.chan()
    local results = table.pack(gmp.go(function()
      ran = true
      done:close()
    end))
    assert.equal(0, results.n)
    assert.is_false(ran)
    done:recv()
    assert.is_true(ran)
  end)

  it("passes every argument by reference, nils included", function()
    local ch, shared = gmp.chan(), {}
    local function report(...)
      ch:send(table.pack(...))
    end
    gmp.go(report, nil, shared, nil)
    local got = ch:recv()
    assert.equal(3, got.n)
    assert.equal(shared, got[2])
    gmp.go(report, string.byte(("x"):rep(5000), 1, -1))
    assert.equal(5000, ch:recv().n)
  end)

  it("starts one goroutine's children in order", function()
    local ch = gmp.chan(1000)
    for n = 1, 1000 do
      gmp.go(ch.send, ch, n)
    end
    for n = 1, 1000 do
      assert.equal(n, ch:recv())
    end
  end)

  it("keeps that order whatever they and their parents do", function()
    support.program "start_order"
  end)

  it("takes anything callable, and nothing else", function()
    local ch = gmp.chan()
    local callable = setmetatable({}, {
      __call = function(_, n)
        ch:send(n)
      end,
    })
    gmp.go(callable, 7)
    assert.equal(7, ch:recv())
    assert.matches("bad argument #1", select(2, pcall(gmp.go, {})))
    assert.matches("bad argument #1", select(2, pcall(gmp.go)))
  end)

  it("parks many thousands at once, and frees them", function()
    support.check [[
      local count, gate, results = 20000, gmp.chan(), gmp.chan()
      local before = collectgarbage "count"
      for n = 1, count do
        gmp.go(function() gate:recv(); results:send(n) end)
      end
      gmp.yield()
      assert(gmp.stats().goroutines >= count)
      gate:close()
      local sum = 0
      for _ = 1, count do sum = sum + results:recv() end
      assert(sum == count * (count + 1) // 2)
      while gmp.stats().goroutines > 1 do gmp.yield() end
      collectgarbage(); collectgarbage()
      assert(collectgarbage "count" - before < 2000, "kept " .. collectgarbage "count" .. " KB")
    ]]
  end)

  it("does not let a finished goroutine keep its function or arguments alive", function()
    local weak, done = setmetatable({}, { __mode = "v" }), gmp.chan()
    local function start()
      local argument, upvalue = {}, {}
      weak[1], weak[2] = argument, upvalue
      gmp.go(function()
        done:close()
        return upvalue
      end, argument)
    end
    start()
    done:recv()
    collectgarbage()
    assert.same({}, weak)
  end)

  it("never gives two goroutines a coroutine that one of them has seen", function()
    local seen = {}
    for _ = 1, 200 do
      local running = gmp.run(function()
        return (coroutine.running())
      end)
      assert.is_nil(seen[running])
      seen[running] = true
    end
  end)
end)

describe("a crowd of goroutines from one line", function()
  it("is counted and dumped whole, and starts in order with its own arguments and ids", function()
    support.check [[
      local ran, ids, ticks = {}, {}, 0
      local function note(n, extra)
        assert(extra == (n % 1000 == 0 and ran or nil) and not ids[gmp.id()])
        ran[#ran + 1], ids[gmp.id()] = n, true
      end
      for n = 1, 10000 do gmp.go(note, n, n % 1000 == 0 and ran or nil) end
      assert(gmp.stats().goroutines == 10001 and gmp.dump():find "10000 goroutines %[not started")
      collectgarbage()
      while #ran < 10000 do gmp.sleep(1e-9) ticks = ticks + 1 end
      for n = 1, 10000 do assert(ran[n] == n) end
      assert(gmp.stats().goroutines == 1 and ticks > 1, "the main goroutine was not starved")
    ]]
  end)

  it("has all run once gmp.yield returns, and may be left unstarted at the end", function()
    support.check [[
      local count = 0
      local function add(n) count = count + n end
      for _ = 1, 5000 do gmp.go(add, 1) end
      gmp.yield()
      assert(count == 5000)
      for _ = 1, 5000 do gmp.go(error, "never runs") end
    ]]
  end)
end)

describe("gmp.spawn", function()
  it("runs in a heap with its own globals, on copies of the arguments", function()
    support.check [[
      local ch, list = gmp.chan(), { 1 }
      assert(select("#", gmp.spawn(function(copy)
        copy[1] = 2
        rawset(package.loaded, "marker", true)
        ch:send(copy)
      end, list)) == 0)
      assert(ch:recv()[1] == 2 and list[1] == 1 and package.loaded.marker == nil)
    ]]
  end)

  it("runs while the main goroutine does not block", function()
    support.check [[
      local ch = gmp.chan(1)
      gmp.spawn(function() ch:send(true) end)
      while #ch == 0 do end
    ]]
  end)

  it("keeps the heap until its last goroutine ends, and then closes it", function()
    support.check [[
      local gate, results = gmp.chan(), gmp.chan()
      local heaps = gmp.stats().heaps
      gmp.spawn(function()
        gmp.go(function() results:send "waiting"; results:send(gate:recv()) end)
      end)
      assert(results:recv() == "waiting" and gmp.stats().heaps == heaps + 1)
      gate:send "alive"
      assert(results:recv() == "alive")
      while gmp.stats().heaps > heaps do gmp.sleep "1ms" end
    ]]
  end)

  it("works from a spawned heap", function()
    support.check [[
      local function sum(out, first, count)
        if count == 1 then return out:send(first) end
        local halves = gmp.chan()
        gmp.spawn(sum, halves, first, count // 2)
        gmp.spawn(sum, halves, first + count // 2, count - count // 2)
        out:send(halves:recv() + halves:recv())
      end
      local out = gmp.chan()
      gmp.spawn(sum, out, 1, 100)
      assert(out:recv() == 5050)
    ]]
  end)
end)

for _, name in ipairs { "run", "offload" } do
  describe("gmp." .. name, function()
    it("returns all the results", function()
      local results = table.pack(gmp[name](function(a, b)
        gmp.yield()
        return a + b, nil, "x", nil
      end, 1, 2))
      assert.same({ 3, nil, "x", n = 4 }, results)
    end)

    it("raises the error in the caller", function()
      assert.same({ false, { code = 7 } }, { pcall(gmp[name], error, { code = 7 }) })
    end)

    it("runs in another goroutine", function()
      assert.not_equal(gmp.id(), gmp[name](gmp.id))
    end)
  end)
end

describe("yielding", function()
  for name, yield in pairs { ["gmp.yield"] = gmp.yield, ["coroutine.yield"] = coroutine.yield } do
    it("by " .. name .. " lets goroutines take turns", function()
      local log, done = {}, gmp.chan(2)
      for _, letter in ipairs { "a", "b" } do
        gmp.go(function()
          for _ = 1, 3 do
            log[#log + 1] = letter
            yield()
          end
          done:send(true)
        end)
      end
      done:recv()
      done:recv()
      assert.equal("ababab", table.concat(log))
    end)
  end

  it("in a loop starves neither timers nor other heaps' messages", function()
    support.check [[
      local ch, done = gmp.chan(), false
      gmp.go(function() gmp.sleep "1ms"; done = ch:recv() end)
      gmp.spawn(function() ch:send(true) end)
      while not done do gmp.yield() end
    ]]
  end)
end)

describe("a goroutine's identity", function()
  it("is a number that no other has, in any heap", function()
    local ids, seen = gmp.chan(), { [gmp.id()] = true }
    local function report()
      ids:send(gmp.id())
    end
    for _ = 1, 20 do
      gmp.go(report)
      gmp.spawn(report)
    end
    for _ = 1, 40 do
      local id = ids:recv()
      assert.equal("integer", math.type(id))
      assert.is_nil(seen[id])
      seen[id] = true
    end
  end)

  it("holds across waits and inside the user's coroutines", function()
    assert.is_true(gmp.run(function()
      local id = gmp.id()
      gmp.sleep "1ms"
      return id == gmp.id() and id == coroutine.wrap(gmp.id)()
    end))
  end)

  it("includes a name, which the next goroutine does not inherit", function()
    assert.equal(
      "worker",
      gmp.run(function()
        gmp.name "worker"
        gmp.yield()
        return gmp.name()
      end)
    )
    assert.not_equal("worker", gmp.run(gmp.name))
  end)
end)

describe("gmp.exit", function()
  --- Runs `body(note)` in a goroutine, and returns what it noted by the time that it ended.
  local function notes_of(body)
    local notes, ended = {}, gmp.chan()
    gmp.go(function()
      local _ <close> = ended
      body(function(text)
        notes[#notes + 1] = text
      end)
      notes[#notes + 1] = "survived"
    end)
    ended:recv()
    return notes
  end

  it("runs <close> variables, innermost first, and nothing else", function()
    local notes = notes_of(function(note)
      local _ <close> = gmp.defer(note, "outer")
      local _ <close> = gmp.defer(note, "inner")
      gmp.exit()
    end)
    assert.same({ "inner", "outer" }, notes)
  end)

  it("is not stopped by pcall, xpcall, a C frame or the user's coroutine", function()
    for _, catch in ipairs {
      pcall,
      function(fn)
        xpcall(fn, debug.traceback)
      end,
      function(fn)
        pcall(pcall, string.gsub, "x", ".", fn)
      end,
      function(fn)
        pcall(coroutine.wrap(fn))
      end,
      function(fn)
        coroutine.resume(coroutine.create(fn))
      end,
    } do
      local notes = notes_of(function(note)
        catch(function()
          gmp.exit()
        end)
        note "caught"
      end)
      assert.same({}, notes)
    end
  end)

  it("lets a __close handler under pcall loop, block and use pcall itself", function()
    local notes = notes_of(function(note)
      pcall(function()
        local _ <close> = setmetatable({}, {
          __close = function()
            for _ = 1, 100000 do
              math.abs(1)
            end
            gmp.sleep "1ms"
            note(select(2, pcall(error, "handled")))
          end,
        })
        gmp.exit()
      end)
    end)
    assert.same({ "handled" }, notes)
  end)

  it("is no error, in a sibling or in a spawned heap", function()
    support.check [[
      for _, start in ipairs { gmp.go, gmp.spawn } do
        local ended = gmp.chan()
        start(function() local _ <close> = ended; gmp.exit() end)
        ended:recv()
      end
      gmp.sleep "1ms"
    ]]
  end)
end)

describe("gmp.defer", function()
  it("calls the function with its arguments at the end of the scope", function()
    local got
    do
      local _ <close> = gmp.defer(function(...)
        got = table.pack(...)
      end, 1, nil)
      assert.is_nil(got)
    end
    assert.same({ 1, n = 2 }, got)
  end)

  it("runs on an error, may block, and leaves the error alone", function()
    local finished = false
    local results = table.pack(pcall(function()
      local _ <close> = gmp.defer(function()
        gmp.sleep "1ms"
        finished = true
      end)
      error("first", 0)
    end))
    assert.same({ false, "first", n = 2 }, results)
    assert.is_true(finished)
  end)

  it("refuses what cannot be called, at once", function()
    assert.matches("bad argument #1", select(2, pcall(gmp.defer, 42)))
  end)
end)

describe("the module", function()
  it("gives the project's version, in every heap", function()
    local project = assert(require("pl.utils").readfile "CMakeLists.txt")
    local expected = "gmp " .. project:match "project%(gmp VERSION (%d+%.%d+%.%d+)"
    assert.equal(expected, gmp._VERSION)
    local in_another_heap = gmp.offload(function()
      return require("gmp")._VERSION
    end)
    assert.equal(expected, in_another_heap)
  end)

  it("gives the same runtime when required again", function()
    support.check [[
      local ch = gmp.chan()
      gmp.go(function() ch:send(1) end)
      package.loaded.gmp = nil
      local again = require "gmp"
      assert(again.id() == gmp.id() and again.select { ch } == 1)
    ]]
  end)

  it("starts no thread for goroutines of the main heap", function()
    support.check [[
      gmp.run(gmp.yield)
      assert(gmp.stats().threads == 0)
    ]]
  end)
end)

describe("gmp.config", function()
  it("returns the settings, with the changes made", function()
    support.check [[
      local settings = gmp.config()
      assert(settings.procs >= 1 and settings.slice == 0.01 and settings.preempt == "safe")
      settings = gmp.config { procs = 3, slice = "5ms" }
      assert(settings.procs == 3 and settings.slice == 0.005 and gmp.stats().procs == 3)
    ]]
  end)

  it("refuses an unknown key or a bad value by name, and changes nothing", function()
    local before = gmp.config()
    for key, value in pairs { prcs = 2, procs = 0, slice = "soon", preempt = "x", on_error = 1 } do
      assert.matches(key, select(2, pcall(gmp.config, { max_threads = 77, [key] = value })))
    end
    assert.same(before, gmp.config())
  end)

  it("takes procs from GMPMAXPROCS, and explains a malformed one", function()
    local source = "io.write(gmp.config().procs)"
    assert.equal("5", support.check(source, { env = { GMPMAXPROCS = "5" } }))
    assert.equal("5", support.check(source, { env = { GMPMAXPROCS = " 5\r" } }))
    local result = support.run(source, { env = { GMPMAXPROCS = "five" } })
    assert.equal(1, result.status)
    assert.matches("GMPMAXPROCS", result.stderr)
  end)
end)
