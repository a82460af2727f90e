local support = require "spec.support"

--- Checks a snippet that has a store `s`, and `raises(words, fn, ...)`.
local function check(source, options)
  local prelude = [[local s = gmp.store(); local function raises(words, ...) ]]
    .. [[local ok, why = pcall(...); assert(not ok and why:find(words, 1, true), why) end; ]]
  return support.check(prelude .. source, options)
end

--- The same in the virtual time of gmp.test.
local function check_in_test(source)
  return check("gmp.test(function() " .. source .. " end)")
end

describe("a store", function()
  it("gives back each kind of value, as a copy, in any heap", function()
    check [[
      local pointer = debug.upvalueid(function() return s end, 1)
      local values = { false, true, 0, 0.0, math.mininteger, pointer, "", "a\0b", gmp.chan(), s,
        ("x"):rep(256), ("y"):rep(257), ("z"):rep(1 << 17) }
      for i, value in ipairs(values) do assert(s:set(i, value)) end
      gmp.offload(function() for i = 1, #s do s:set(-i, s:get(i)) end end)
      for i, value in ipairs(values) do
        assert(s:get(-i) == value and math.type(s:get(-i)) == math.type(value), i)
      end
      local record = { list = { 1 }, double = function(n) return 2 * n end }
      s:set("record", record)
      record.list[1], s:get("record").list[1] = 2, 3
      assert(s:get("record").list[1] == 1 and s:get("record").double(4) == 8)
      assert(select("#", s:get "absent") == 1 and s:get "absent" == nil)
    ]]
  end)

  it("does not revive in one test what got its ttl in another", function()
    check [[
      s:set("before", 1, "1h")
      gmp.test(function()
        s:set("expired", 1, 1); s:set("live", 1, 100); s:set("lasting", 1)
        gmp.sleep(2)
      end)
      gmp.test(function()
        assert(s:get "expired" == nil and s:get "live" == nil)
        assert(s:get "before" and s:get "lasting" and #s == 2)
      end)
    ]]
  end)

  it("takes 1.0 for 1, and tells both from any string", function()
    check [[
      s:set(1.0, "number"); s:set("1", "string"); s:set(string.pack("j", 1), "bytes"); s:set("", 0)
      assert(s:get(1) == "number" and s:get "1" == "string" and s:get "" == 0 and #s == 4)
      assert(math.type(s:keys()[1]) == "integer")
      for _, key in ipairs { 1.5, 0 / 0, 2.0 ^ 63 } do raises("no integer", s.set, s, key, 1) end
      raises("string or integer expected, got table", s.get, s, {})
      raises("string or integer expected, got nil", s.incr, s, nil)
    ]]
  end)

  it("deletes with nil, and adds only what is absent", function()
    check [[
      assert(s:add("k", false) == true and s:add("k", 2) == false and s:get "k" == false)
      s:set("k", nil)
      assert(#s == 0 and s:bytes() == 0 and s:add("k", 3) and s:get "k" == 3)
      raises("cannot add nil", s.add, s, "other")
      s:clear()
      assert(#s == 0 and s:bytes() == 0 and #s:keys() == 0)
    ]]
  end)

  it("leaves a channel local when add finds its key present", function()
    check [[
      local channel, record = gmp.chan(1), {}
      assert(s:add("k", {}) and s:add("k", { channel }) == false)
      channel:send(record)
      assert(channel:recv() == record)
      s:update("k", function()
        gmp.go(function() channel:send(s:add("k", {})) end)
        gmp.yield()
      end)
      assert(channel:recv() == true)
    ]]
  end)

  it("keeps the old value when the new one cannot cross", function()
    check [[
      s:set("k", 1)
      raises("value.thread", s.set, s, "k", { thread = coroutine.create(print) })
      raises("cannot send", s.update, s, "k", function() return io.stdout end)
      assert(s:incr "k" == 2)
    ]]
  end)

  it("adds as Lua does, and only to numbers", function()
    check [[
      assert(s:incr "n" == 1 and s:incr("n", -3) == -2 and math.type(s:get "n") == "integer")
      assert(s:incr("n", 0.5) == -1.5 and s:incr "n" == -0.5 and s:incr("n", 0.5) == 0)
      assert(math.type(s:get "n") == "float")
      s:set("n", math.maxinteger)
      assert(s:incr "n" == math.mininteger)
      for _, value in ipairs { "1", false, {} } do
        s:set("n", value)
        raises("'n' holds a value that is not a number", s.incr, s, "n")
        assert(type(s:get "n") == type(value))
      end
      raises("number expected, got string", s.incr, s, "m", "1")
    ]]
  end)

  it("behaves as a simple model does, through growth, expiry and eviction", function()
    support.program "store_model"
  end)

  it("loses no write and tears no value when heaps race", function()
    support.program "store_races"
  end)
end)

describe("a store's ttl", function()
  it("takes any duration, on the clock of gmp.now", function()
    check_in_test [[
      s:set("a", 1, "1m"); s:add("b", 2, 90); s:set("c", 3, math.huge); s:set("d", 4, 0)
      assert(s:ttl "a" == 60 and s:ttl "c" == math.huge and s:ttl "d" == nil and #s == 3)
      gmp.sleep "1m"
      assert(s:get "a" == nil and s:get "b" == 2 and table.concat(s:keys()) == "bc")
      gmp.sleep "30s"
      assert(#s == 1 and s:add("b", 5))
      raises("duration", s.set, s, "c", 1, "soon")
    ]]
  end)

  it("is replaced by set, and kept by incr and by update", function()
    check_in_test [[
      s:incr("k", 1, 10)
      gmp.sleep(4)
      s:incr("k", 1, 10); s:incr("k", 0.5, 10); s:update("k", math.floor)
      assert(s:ttl "k" == 6 and s:get "k" == 2)
      gmp.sleep(6)
      assert(s:incr("k", 1, 10) == 1 and s:update("k", math.abs, 20) == 1 and s:ttl "k" == 20)
      s:set("k", 1)
      assert(s:ttl "k" == math.huge)
      s:fetch("slow", function() return not gmp.sleep(100) end, 10)
      assert(s:ttl "slow" == 10)
    ]]
  end)

  it("frees a value at a later write or read of the store", function()
    check_in_test [[
      for _, later in ipairs { function() s:set("other", 1) end, function() s:get "conn" end } do
        local listener <close> = assert(gmp.net.listen("tcp", "127.0.0.1:0"))
        s:set("conn", assert(gmp.net.dial("tcp", listener:addr())), 1)
        local far <close> = assert(listener:accept())
        collectgarbage(); collectgarbage()
        gmp.sleep(1)
        later()
        assert(select(2, far:read(1)) == "eof")
      end
    ]]
  end)
end)

describe("a store with max_bytes", function()
  it("evicts the least recently used, whichever heap used it", function()
    check [[
      local value = ("x"):rep(1000)
      local cache = gmp.store { max_bytes = 3500 }
      for _, key in ipairs { "a", "b", "c" } do cache:set(key, value) end
      gmp.offload(function() return cache:get "b", cache:fetch("a", error) end)
      cache:set("d", value)
      assert(table.concat(cache:keys()) == "bad" and cache:bytes() <= 3500)
    ]]
  end)

  it("counts tables and keys, and refuses what could never fit with nothing lost", function()
    check [[
      local cache, big = gmp.store { max_bytes = 4000 }, ("x"):rep(4000)
      cache:set("k", "old"); cache:set("other", 1)
      raises("too large for max_bytes = 4000", cache.set, cache, "k", big)
      raises("too large", cache.set, cache, "k", { big })
      raises("too large", cache.incr, cache, big)
      raises("too large", cache.update, cache, "k", function() return big end)
      raises("too large", cache.fetch, cache, "new", function() return big end)
      assert(cache:get "k" == "old" and #cache == 2 and cache:fetch("new", string.upper) == "NEW")
      raises("positive integer", gmp.store, { max_bytes = 0 })
    ]]
  end)
end)

describe("store:update", function()
  it("makes every write of its key wait, in order, but no read and no other key", function()
    check_in_test [[
      local group = gmp.group()
      s:set("k", 1)
      group:go(s.update, s, "k", function(n) gmp.sleep(10); return n + 1 end)
      for i, write in ipairs {
        function() assert(s:incr("k", 10) == 12) end,
        function() assert(not s:add("k", 0)) end,
        function() assert(s:update("k", function(n) return 2 * n end) == 24) end,
        function() s:set("k", nil) end,
      } do
        group:go(function() gmp.sleep(i); write(); assert(gmp.now() == 10) end)
      end
      gmp.sleep(5)
      assert(s:get "k" == 1 and s:incr "other" == 1 and gmp.now() == 5)
      group:wait()
      assert(s:get "k" == nil)
    ]]
  end)

  it("changes nothing and frees the key after an error, a timeout or an exit", function()
    check [[
      collectgarbage "stop"
      s:set("k", 0)
      local failure = {}
      assert(select(2, pcall(s.update, s, "k", function() error(failure) end)) == failure)
      assert(not gmp.timeout(0.001, s.update, s, "k", function() gmp.sleep "1h" end))
      assert(not coroutine.resume(coroutine.create(s.update), s, "k", error))
      assert(not coroutine.resume(coroutine.create(s.update), s, "k", coroutine.yield))
      gmp.run(s.update, s, "k", gmp.exit)
      assert(gmp.offload(s.incr, s, "k") == 1)
      local _, trace = xpcall(s.update, debug.traceback, s, "k", function() string.rep() end)
      assert(trace:find "in %a+ '[%a.]*rep'", trace)
    ]]
  end)

  it("lets a write that waits be canceled, with no effect", function()
    check_in_test [[
      local slow = gmp.task(s.update, s, "k", function() gmp.sleep(10); return 1 end)
      gmp.sleep(1)
      assert(not gmp.timeout(1, s.set, s, "k", { "late" }))
      assert(not gmp.timeout(1, s.update, s, "k", error))
      assert(s:incr "k" == 2 and slow:wait() == 1)
    ]]
  end)

  it("raises when its function writes its own key", function()
    check [[
      assert(s:update("k", function()
        raises("'k' is used again", s.set, s, "k", 1)
        raises("'k' is used again", s.incr, s, "k")
        raises("'k' is used again", s.update, s, "k", error)
        raises("'k' is used again", s.fetch, s, "k", error)
        assert(not gmp.timeout(0.001, gmp.run, s.set, s, "k", 2))
        return s:get "k" or s:update("other", function() return 3 end)
      end) == 3 and s:get "k" == 3)
      s:update("k", function() end)
      assert(s:get "k" == nil)
    ]]
  end)

  it("does not bring back what clear removed meanwhile", function()
    check [[
      s:set("k", 1)
      assert(s:update("k", function(n) s:clear(); return n + 1 end) == 2 and s:get "k" == nil)
      assert(s:update("k", function() s:clear(); return 1 end) == 1 and s:get "k" == 1)
    ]]
  end)

  it("is named in a deadlock, and lets the state close with writers parked", function()
    check [[
      gmp.go(s.update, s, "k", function() gmp.chan():recv() end)
      gmp.yield()
      gmp.go(s.set, s, "k", { s })
      gmp.spawn(s.update, s, "k", function() gmp.chan():recv() end)
      raises("gmp.store", s.incr, s, "k")
    ]]
  end)
end)

describe("store:fetch", function()
  it("has one of all who miss run the function, in any heap", function()
    check [[
      local runs, arrived, group = gmp.atomic(), gmp.waitgroup(), gmp.group()
      local function load(key)
        runs:add()
        arrived:wait()
        return { key }
      end
      arrived:add(8)
      for i = 1, 8 do
        group[i % 2 == 0 and "go" or "spawn"](group, function()
          arrived:done()
          assert(s:fetch("k", load)[1] == "k")
        end)
      end
      group:wait()
      assert(runs:load() == 1)
    ]]
  end)

  it("has the next try after an error or a nil, and stores false", function()
    check_in_test [[
      local raised = gmp.task(pcall, s.fetch, s, "k", function() gmp.sleep(5); error "down" end)
      gmp.sleep(1)
      local missed = gmp.task(s.fetch, s, "k", function() return nil, "not found" end)
      gmp.sleep(1)
      assert(s:fetch("k", function() return false end) == false and gmp.now() == 5)
      assert(raised:wait() == false and select(2, missed:wait()) == "not found")
      assert(s:fetch("k", error) == false)
    ]]
  end)

  it("does not hold up a write, nor undo it", function()
    check [[
      assert(s:fetch("k", function() gmp.offload(s.set, s, "k", "new"); return "old" end) == "old")
      assert(s:fetch("gone", function() s:set("gone", nil); return "old" end) == "old")
      assert(s:get "k" == "new" and s:get "gone" == nil)
    ]]
  end)
end)

describe("a store's memory", function()
  it("is freed though the store holds itself", function()
    check [[
      local listener <close> = assert(gmp.net.listen("tcp", "127.0.0.1:0"))
      gmp.offload(function(address)
        local cycle = gmp.store()
        cycle:set("self", { cycle, assert(gmp.net.dial("tcp", address)) })
        cycle:update("plain", function() return cycle:get("self") and 1 end)
      end, listener:addr())
      local far <close> = assert(listener:accept())
      s:set("self", { s })
      local ended = gmp.task(far.read, far, 1)
      repeat collectgarbage() until select(2, ended:done():recv(0.001)) == "closed"
      assert(select(2, ended:wait()) == "eof" and s:get("self")[1] == s)
    ]]
  end)

  it("makes the collector run, and counts toward heap_limit", function()
    check [[
      gmp.config { heap_limit = 4 << 20 }
      gmp.offload(function()
        local text = ("x"):rep(1 << 18)
        for _ = 1, 100 do gmp.store():set("dropped", text) end
        local kept = gmp.store()
        local ok, why = pcall(function() for i = 1, 1e6 do kept:set(i, i) end end)
        assert(not ok and why == "not enough memory", why)
      end)
    ]]
  end)

  it("stays while a value is being decoded, though a finalizer replaces it", function()
    check [[
      local record = { ("x"):rep(1000) }
      s:set("k", record)
      local function churn()
        setmetatable({}, { __gc = function() if record then s:set("k", record); churn() end end })
      end
      churn()
      for _ = 1, 3000 do assert(s:get("k")[1] == record[1]) end
      record = nil
    ]]
  end)
end)

describe("the child of a fork #posix", function()
  it("is refused a store that another thread may have had locked", function()
    check [[
      local pool <close> = gmp.pool { size = 1 }
      pool:run(s.set, s, "k", 1)
      assert(require("system_calls").in_child(function()
        raises("fork", s.get, s, "k")
        raises("fork", gmp.shared, "name", gmp.atomic)
      end))
      assert(s:get "k" == 1)
    ]]
  end)
end)

describe("a host", function()
  it("reads and writes a store from threads of its own", function()
    assert.equal("", support.succeeded(support.host "store"))
  end)
end)
