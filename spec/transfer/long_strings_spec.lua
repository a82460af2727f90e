-- Lua 5.5 shares the text of a very long string with the message that brought it, and 5.4 copies
-- it. Nothing but the address may tell the two apart.
local support = require "spec.support"

local PRELUDE = ([[
  local MB, shares, address = 1 << 20, %s, require("text").address
  local long = ("0123456\0"):rep(MB // 8)
  local function megabytes() gmp.yield() return gmp.stats().per_heap[1].memory / MB end
]]):format(support.lua55)

local function check(source)
  return support.check(PRELUDE .. source)
end

describe("a long string", function()
  it("arrives whole at every length, as a value and as a key", function()
    check [[
      local store = gmp.store()
      for _, length in ipairs { 255, 256, 16383, 16384, 16385, MB } do
        local text, other = long:sub(1, length), long:sub(2, 300)
        local a, t, b = gmp.offload(select, 1, text, { [text] = other }, text .. "!")
        assert(a == text and t[text] == other and b == text .. "!")
        store:set("k", text)
        assert(gmp.offload(store.get, store, "k") == text)
      end
    ]]
  end)

  it("is not copied again out of a channel", function()
    check [[
      local channel = gmp.chan(1)
      gmp.offload(function() channel:send { long } end)
      collectgarbage "stop"
      local before = collectgarbage "count"
      local got = channel:recv()
      assert((collectgarbage "count" - before < 100) == shares and got[1] == long)
    ]]
  end)

  for name, source in pairs {
    ["a task's result"] = [[
      local pool <close> = gmp.pool { size = 1 }
      local task = pool:go(function() return long end)
      local function read() return (task:wait()) end]],
    ["a store's string"] = [[
      local store = gmp.store()
      store:set("k", long)
      local function read() return store:get "k" end]],
    ["a store's table"] = [[
      local store = gmp.store()
      store:set("k", { long })
      local function read() return store:get("k")[1] end]],
    ["a topic's message"] = [[
      local topic, subscriptions = gmp.topic(), gmp.chan(2)
      for _ = 1, 2 do subscriptions:send(topic:subscribe()) end
      gmp.offload(topic.publish, topic, long)
      local function read() return (subscriptions:recv():recv()) end]],
  } do
    it("has one text for all the heaps that read " .. name, function()
      check(source .. [[

        local own = read()
        local theirs = gmp.offload(function()
          local text = read()
          assert(text == long)
          return address(text)
        end)
        assert(own == long and (address(own) == theirs) == shares)
      ]])
    end)
  end

  it("outlasts its store, its writer's limit and its writer", function()
    check [[
      gmp.config { heap_limit = 6 * MB }
      local store, kept = gmp.store(), {}
      local pool = gmp.pool { size = 1 }
      for i = 1, 20 do
        pool:run(function() store:set("k", long:sub(i)) end)
        kept[i] = store:get "k"
      end
      pool:close()
      store:set("k", nil)
      collectgarbage()
      for i = 1, 20 do assert(kept[i] == long:sub(i)) end
    ]]
  end)

  it("counts toward the heap_limit of each heap that holds it, until it is garbage", function()
    check [[
      local store = gmp.store()
      store:set("k", long)
      gmp.config { heap_limit = 8 * MB }
      gmp.offload(function()
        local kept = {}
        local _, why = pcall(function() for i = 1, 100 do kept[i] = store:get "k" end end)
        assert(why == "not enough memory" and #kept == 7, #kept)
        assert(not pcall(string.rep, "x", MB) and not pcall(gmp.buffer, MB))
        kept = nil
        collectgarbage "stop"
        for _ = 1, 100 do assert(#store:get "k" == MB) end
      end)
    ]]
  end)

  it("counts toward a sandbox's memory, whether it was received or built there", function()
    check [[
      for _, source in ipairs { "...", "(...):rep(1, '')" } do
        local box <close> = gmp.sandbox { memory = 8 * MB, cpu = 60 }
        local keep, count = "kept = kept or {} kept[#kept + 1] = " .. source, 0
        while count < 100 and box:run(keep, long) do
          count = count + 1
          assert(box:stats().memory >= count * MB)
        end
        assert(count >= 4 and count < 8, count)
        assert(box:run "kept = nil" and box:run(keep, long))
      end
    ]]
  end)

  for _, mode in ipairs { "incremental", "generational" } do
    it(("is collected in time after it has grown old, in %s mode"):format(mode), function()
      check(("collectgarbage %q"):format(mode) .. [[
        local store, recent, most = gmp.store(), {}, 0
        store:set("k", long)
        for i = 1, 300 do
          recent[i % 8] = store:get "k"
          for _ = 1, 1000 do local _ = {} end
          most = math.max(most, megabytes())
        end
        assert(most >= 8 and most < 50, most)
      ]])
    end)
  end
end)
