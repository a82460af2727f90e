local gmp = require "gmp"
local support = require "spec.support"

--- Makes a channel thread-safe, by letting another heap see it.
local function share(ch)
  gmp.offload(function(_) end, ch)
  return ch
end

local kinds = {
  ["a channel within one heap"] = gmp.chan,
  ["a channel that has crossed heaps"] = function(capacity)
    return share(gmp.chan(capacity))
  end,
}

for kind, chan in pairs(kinds) do
  describe(kind, function()
    it("holds an unbuffered sender until the value is taken", function()
      local ch, sent = chan(), false
      gmp.go(function()
        ch:send "x"
        sent = true
      end)
      gmp.yield()
      assert.same({ false, 0, 0 }, { sent, #ch, ch:cap() })
      assert.equal(1, select("#", ch:recv()))
      gmp.yield()
      assert.is_true(sent)
    end)

    it("buffers up to its capacity, in order", function()
      local ch = chan(100)
      for round = 1, 3 do
        for n = #ch + 1, 100 do
          assert.is_true(ch:trysend(n + (round - 1) * 70))
        end
        assert.same({ 100, 100, false }, { #ch, ch:cap(), ch:trysend(0) })
        for n = 1, 70 do
          assert.equal(n + (round - 1) * 70, ch:recv())
        end
      end
    end)

    it("keeps each kind of value exactly", function()
      local ch = chan(1)
      for _, value in ipairs { false, true, 0, math.mininteger, 1.0, -1 / 0, "", "a\0b", ch } do
        ch:send(value, "ignored")
        local got = table.pack(ch:recv())
        assert.equal(1, got.n)
        assert.equal(value, got[1])
        assert.equal(tostring(value), tostring(got[1]))
      end
    end)

    it("serves blocked senders and receivers in order", function()
      local ch, got = chan(2), {}
      for n = 1, 6 do
        gmp.go(ch.send, ch, n)
      end
      gmp.yield()
      for n = 1, 6 do
        assert.equal(n, ch:recv())
      end
      for n = 1, 6 do
        gmp.go(function()
          got[n] = ch:recv()
        end)
      end
      gmp.yield()
      for n = 1, 6 do
        ch:send(n)
      end
      gmp.yield()
      assert.same({ 1, 2, 3, 4, 5, 6 }, got)
    end)

    it("refuses nil", function()
      local ch = chan(1)
      assert.matches("nil", select(2, pcall(ch.send, ch, nil)))
      assert.is_false(pcall(ch.trysend, ch))
      assert.equal(0, #ch)
    end)

    it("times out a receive, leaving no receiver behind", function()
      local ch, start = chan(), gmp.now()
      assert.same({ nil, "timeout" }, { ch:recv "5ms" })
      assert.is_true(gmp.now() - start >= 0.005)
      assert.is_false(ch:trysend(1))
    end)

    it("times out a send, which then did not happen", function()
      local ch = chan()
      assert.is_false(ch:trysend({}, "1ms"))
      assert.same({ nil, "timeout" }, { ch:recv(0) })
    end)

    it("does not block, or run siblings, for a timeout of 0", function()
      local ch = chan()
      gmp.go(ch.send, ch, 1)
      assert.same({ nil, "timeout" }, { ch:recv(0) })
      assert.equal(1, ch:recv "1h")
    end)

    it("completes a timed send that is taken in time", function()
      local ch = chan()
      gmp.go(ch.recv, ch)
      assert.is_true(ch:trysend(1, "1h"))
    end)

    it("delivers buffered values before reporting closure", function()
      local ch, got = chan(3), {}
      ch:send(1)
      ch:send(false)
      ch:send(3)
      ch:close()
      for value in ch:iter() do
        got[#got + 1] = value
      end
      assert.same({ 1, false, 3 }, got)
      assert.same({ nil, "closed" }, { ch:recv() })
      assert.same({ nil, "closed" }, { ch:recv(0) })
    end)

    it("stays open when a loop over it is left early", function()
      local ch = chan(2)
      ch:send(1)
      for value in ch:iter() do
        if value == 1 then
          break
        end
      end
      assert.is_true(ch:trysend(2))
    end)

    it("wakes every receiver when closed, and makes every sender raise", function()
      local empty, full, outcomes = chan(), chan(), gmp.chan()
      for _ = 1, 200 do
        gmp.go(function()
          outcomes:send(select(2, empty:recv()))
          outcomes:send(select(2, pcall(full.send, full, {})))
        end)
      end
      gmp.yield()
      empty:close()
      for _ = 1, 200 do
        assert.equal("closed", outcomes:recv())
      end
      gmp.yield()
      full:close()
      for _ = 1, 200 do
        assert.matches("send on closed channel", outcomes:recv())
      end
    end)

    it("raises on a send or a close after it is closed, but not as a <close> variable", function()
      local ch <close> = chan(1)
      do
        local _ <close> = ch
      end
      assert.matches("send on closed channel", select(2, pcall(ch.send, ch, 1)))
      assert.matches("send on closed channel", select(2, pcall(ch.trysend, ch, 1)))
      assert.matches("close of closed channel", select(2, pcall(ch.close, ch)))
    end)
  end)
end

describe("a channel", function()
  it("passes tables by reference until it crosses heaps, and then copies them", function()
    local ch, message = gmp.chan(2), { 1 }
    ch:send(message)
    assert.equal(message, ch:recv())
    ch:send(message)
    share(ch)
    local copy = ch:recv()
    assert.same(message, copy)
    assert.not_equal(message, copy)
  end)

  it("keeps a value alive only while it holds it", function()
    local ch, weak = gmp.chan(1), setmetatable({}, { __mode = "v" })
    local function send()
      local value = {}
      weak[1] = value
      ch:send(value)
    end
    send()
    collectgarbage()
    assert.is_table(weak[1])
    ch:recv()
    collectgarbage()
    assert.is_nil(weak[1])
  end)

  it("is collected even if it holds itself", function()
    local weak = setmetatable({}, { __mode = "k" })
    local function make()
      local ch = gmp.chan(1)
      ch:send { ch }
      weak[ch] = true
    end
    make()
    collectgarbage()
    collectgarbage()
    assert.is_nil(next(weak))
  end)

  it("pays for a large capacity only as it fills", function()
    local ch = gmp.chan(1 << 30)
    ch:send(1)
    assert.same({ 1, 1 << 30 }, { #ch, ch:cap() })
  end)

  it("checks its arguments", function()
    assert.matches("must not be negative", select(2, pcall(gmp.chan, -1)))
    assert.matches("bad argument #1", select(2, pcall(gmp.chan, 1.5)))
    local ch = gmp.chan()
    assert.matches("gmp.chan expected", select(2, pcall(ch.send, io.stdout, 1)))
    assert.matches("gmp.chan expected", select(2, pcall(ch.recv)))
    assert.matches("no unit", select(2, pcall(ch.recv, ch, "1h30")))
  end)

  it("loses, repeats and reorders nothing between heaps, while timeouts race", function()
    support.program "racing_timeouts"
  end)
end)

for kind, chan in pairs(kinds) do
  describe("select on " .. kind, function()
    it("returns the index and the value, the closure, or the index of a send alone", function()
      local idle, ch = chan(), chan(1)
      assert.same({ 2, n = 1 }, table.pack(gmp.select { idle, { ch, "x" } }))
      assert.same({ 3, "x", n = 2 }, table.pack(gmp.select { false, idle, ch }))
      ch:close()
      assert.same({ 2, nil, "closed", n = 3 }, table.pack(gmp.select { idle, ch }))
    end)

    it("waits, completes one case, and withdraws the others", function()
      local a, b, c = chan(), chan(), chan()
      gmp.go(b.send, b, "b")
      assert.same({ 2, "b" }, { gmp.select { a, b, { c, {} } } })
      assert.is_false(a:trysend(1))
      assert.same({ nil, "timeout" }, { c:recv(0) })
    end)

    it("meets another select, but never itself", function()
      local ch = chan()
      assert.is_nil(gmp.select { ch, { ch, 1 }, timeout = "1ms" })
      gmp.go(gmp.select, { { ch, { "x" } } })
      assert.same({ 1, { "x" } }, { gmp.select { ch } })
    end)

    it("returns nil by default or after a timeout only when nothing is ready", function()
      local ch, start = chan(1), gmp.now()
      assert.is_nil(gmp.select { ch, default = true })
      assert.is_nil(gmp.select { ch, timeout = "5ms" })
      assert.is_true(gmp.now() - start >= 0.005)
      assert.equal(1, gmp.select { { ch, 1 }, default = true })
      assert.equal(1, gmp.select { ch, timeout = 0 })
    end)

    it("raises for a send on a channel that is closed, before or during the wait", function()
      local ch = chan()
      gmp.go(ch.close, ch)
      for _ = 1, 2 do
        assert.matches("send on closed channel", select(2, pcall(gmp.select, { { ch, 1 } })))
      end
    end)

    it("chooses evenly among the ready cases, wherever they stand", function()
      local ready, idle, wins = chan(), chan(), { 0, 0, 0, 0, 0, 0 }
      ready:close()
      local cases = { ready, ready, idle, false, idle, ready }
      for _ = 1, 30000 do
        local index = gmp.select(cases)
        wins[index] = wins[index] + 1
      end
      for index, count in ipairs(wins) do
        assert.near(cases[index] == ready and 10000 or 0, count, 650) -- Eight standard deviations.
      end
    end)

    it("handles a thousand cases", function()
      local cases = {}
      for index = 1, 1000 do
        cases[index] = index % 100 == 0 and chan() or gmp.chan()
      end
      for _, index in ipairs { 1, 500, 777, 1000 } do
        gmp.go(cases[index].send, cases[index], index)
        assert.same({ index, index }, { gmp.select(cases) })
      end
    end)
  end)
end

describe("select", function()
  it("leaves its table unchanged, for several goroutines to use at once", function()
    local a, b, results = gmp.chan(), gmp.chan(), gmp.chan()
    local cases = { a, { b, "x" }, timeout = "1h" }
    for _ = 1, 200 do
      gmp.go(function()
        results:send((gmp.select(cases)))
      end)
    end
    for _ = 1, 100 do
      a:send(1)
      assert.equal(1, results:recv())
      assert.equal("x", b:recv())
      assert.equal(2, results:recv())
    end
    assert.same({ a, { b, "x" }, timeout = "1h" }, cases)
  end)

  it("is not confused by changes to its table while it waits", function()
    local cases = { gmp.chan(), gmp.chan() }
    gmp.go(function()
      local second = cases[2]
      cases[1], cases[2] = nil, nil
      collectgarbage()
      second:send { "kept" }
    end)
    assert.same({ 2, { "kept" } }, { gmp.select(cases) })
  end)

  it("goes on waiting when one of its channels crosses heaps", function()
    local a, b, got = gmp.chan(), gmp.chan(), gmp.chan()
    gmp.go(function()
      got:send { gmp.select { a, { b, { "pending" } } } }
    end)
    gmp.yield()
    local taken = gmp.offload(function()
      return b:recv()
    end)
    assert.same({ "pending" }, taken)
    assert.same({ 2 }, got:recv())
  end)

  it("works with no case at all", function()
    assert.is_nil(gmp.select { default = true })
    assert.is_nil(gmp.select { false, timeout = "1ms" })
  end)

  it("refuses a hole, a bad case or an unknown key before it takes anything", function()
    local ch = gmp.chan(1)
    ch:send(1)
    for _, cases in ipairs {
      { ch, nil, ch },
      { [1] = ch, [5] = ch },
      { ch, 42 },
      { ch, { ch } },
      { ch, { "x", 1 } },
      { ch, timout = 1 },
      { ch, timeout = "soon" },
    } do
      assert.matches("bad argument #1", select(2, pcall(gmp.select, cases)))
    end
    assert.equal(1, #ch)
  end)

  it("pairs each send with one receive when heaps list the channels in opposite orders", function()
    support.check [[
      gmp.config { procs = 4 }
      local a, b, sums = gmp.chan(), gmp.chan(), gmp.chan()
      for _, order in ipairs { { a, b }, { b, a } } do
        gmp.spawn(function(first, second)
          for n = 1, 3000 do gmp.select { { first, n }, { second, n } } end
        end, order[1], order[2])
        gmp.spawn(function(cases)
          local sum = 0
          for _ = 1, 3000 do sum = sum + select(2, gmp.select(cases)) end
          sums:send(sum)
        end, order)
      end
      assert(sums:recv() + sums:recv() == 3000 * 3001)
    ]]
  end)
end)
