local gmp = require "gmp"
local support = require "spec.support"
local tasks = require "spec.support.tasks"

local begin, raises = tasks.begin, tasks.assert_raises

--- What a subscription holds now, and why there is no more.
local function drain(subscription)
  local values = {}
  repeat
    local value, why = subscription:recv(0)
    values[#values + 1] = why or value
  until why
  return values
end

describe("a topic", function()
  local topic
  before_each(function()
    topic = gmp.topic()
  end)

  local function publish(...)
    for _, value in ipairs { ... } do
      topic:publish(value)
    end
  end

  it("gives each subscription what is published from then on", function()
    publish "unheard"
    local early = topic:subscribe()
    publish(false, 1)
    local late = topic:subscribe()
    publish(2.5, "text", { n = 1 })
    assert.same({ 2, 5, 64 }, { #topic, #early, early:cap() })
    assert.same({ false, 1, 2.5, "text", { n = 1 }, "timeout" }, drain(early))
    assert.same({ 2.5, "text", { n = 1 }, "timeout" }, drain(late))
  end)

  it("has subscriptions that work in select, but take no sends", function()
    local one, other = topic:subscribe { capacity = 1 }, topic:subscribe { capacity = 1 }
    local selecting = begin(gmp.select, { gmp.chan(), one })
    local publishing = begin(publish, { 1 }, { 2 })
    assert.same({ 2, { 1 } }, { selecting:wait() })
    assert.same({ 2, { 1 } }, { gmp.select { one, other } })
    assert.same({ 1, 1 }, { #one, #other })
    publishing:wait()
    raises("cannot send on", one.send, one, 1)
    raises("cannot send on", gmp.select, { { one, "x" } })
  end)

  it("leaves a channel local when nobody subscribes", function()
    local channel, record = gmp.chan(1), {}
    topic:publish { channel }
    assert.is_true(topic:trypublish(channel))
    channel:send(record)
    assert.equal(record, channel:recv())
    topic:close()
    raises("publish on closed topic", topic.publish, topic, {})
  end)

  it("refuses bad values and options", function()
    local subscription = topic:subscribe()
    raises("cannot publish nil", topic.publish, topic)
    raises("msg.thread", topic.publish, topic, { thread = coroutine.create(print) })
    raises("'capacity' must be a positive", topic.subscribe, topic, { capacity = 0 })
    raises("'capacity' must be at most", topic.subscribe, topic, { capacity = math.huge })
    raises("'on_full' must be", topic.subscribe, topic, { on_full = "wait" })
    raises("unknown option 'size'", topic.subscribe, topic, { size = 1 })
    assert.same({ 1, 0 }, { #topic, #subscription })
  end)

  it("gives one heap's subscribers the same copy, however far apart they receive", function()
    local first, second, far = topic:subscribe(), topic:subscribe(), topic:subscribe()
    local original = { count = 0 }
    publish(original)
    first:recv().count = 1
    collectgarbage()
    assert.same({ count = 0 }, gmp.offload(far.recv, far))
    assert.same({ { count = 1 }, { count = 0 } }, { second:recv(), original })
  end)

  it("lets go of a value once all have received it, in whichever heap was last", function()
    local near, far = topic:subscribe(), topic:subscribe()
    local seen = setmetatable({}, { __mode = "k" })
    publish {}
    seen[near:recv()] = true
    gmp.offload(far.recv, far)
    -- The other heap lets go as it closes, which may be after its result has arrived.
    gmp.timeout(support.timeout, function()
      repeat
        gmp.sleep(0.001)
        collectgarbage()
      until next(seen) == nil
    end)
    assert.is_nil(next(seen))
  end)

  it("drops the oldest, or closes, where a subscription asks for that", function()
    local dropping = topic:subscribe { capacity = 3, on_full = "drop" }
    local closing = topic:subscribe { capacity = 3, on_full = "close" }
    local patient = topic:subscribe()
    publish("a", "b", "c", "d", "e")
    assert.same({ 2, 1, 0, 2 }, { dropping:missed(), closing:missed(), patient:missed(), #topic })
    assert.same({ "c", "d", "e", "timeout" }, drain(dropping))
    assert.same({ "a", "b", "c", "closed" }, drain(closing))
    assert.same({ "a", "b", "c", "d", "e", "timeout" }, drain(patient))
  end)

  it("publishes to nobody if it is canceled or runs out of time", function()
    local roomy, full = topic:subscribe(), topic:subscribe { capacity = 1 }
    local dropping = topic:subscribe { capacity = 1, on_full = "drop" }
    assert.is_true(topic:trypublish "first")
    assert.is_false(topic:trypublish "tried")
    assert.is_false(topic:trypublish("waited", 0.001))
    assert.is_false(gmp.timeout(0.001, publish, "timed"))
    local canceled, kept = begin(publish, "canceled"), begin(publish, "second")
    canceled:cancel()
    assert.same({ 1, 0 }, { #roomy, dropping:missed() })
    assert.equal("first", full:recv())
    kept:wait()
    tasks.assert_canceled(canceled)
    assert.same({ "second", "timeout" }, drain(full))
    assert.same({ "first", "second", "timeout" }, drain(roomy))
  end)

  it("goes on once the last subscription that blocks it is closed", function()
    local one, other = topic:subscribe { capacity = 1 }, topic:subscribe { capacity = 1 }
    local roomy = topic:subscribe()
    local publishing = begin(publish, 1, 2, 3)
    one:close()
    one:close()
    assert.equal(1, #roomy)
    gmp.offload(other.close, other)
    publishing:wait()
    assert.same({ 1, "closed" }, drain(one))
    assert.same({ 1, 2, 3, "timeout" }, drain(roomy))
  end)

  it("goes on when one is dropped, though no heap had reason to collect", function()
    support.check [[
      local topic, pool = gmp.topic(), gmp.pool { size = 1 }
      local function forget() topic:subscribe { capacity = 1 } end
      for _, run in ipairs { gmp.run, function(fn) pool:run(fn) end } do
        run(forget)
        for n = 1, 3 do topic:publish { n } end
        assert(#topic == 0)
      end
    ]]
  end)

  it("goes on when one is dropped after the publisher's own looks", function()
    -- A test's clock jumps only once the publisher has no timer left.
    support.check [[
      local topic = gmp.topic()
      local kept = { topic:subscribe { capacity = 1 } }
      topic:publish(1)
      gmp.test(function()
        gmp.go(function() gmp.sleep "1h"; kept[1] = nil end)
        topic:publish(2) -- All are blocked, but it is no deadlock.
      end)
      assert(#topic == 0)

      kept[1] = topic:subscribe { capacity = 1 }
      topic:publish(1)
      gmp.test(function()
        local _ <close> = gmp.task(function()
          gmp.sleep "1h"
          kept[1] = nil
          local listener <close> = assert(gmp.net.listen("tcp", "127.0.0.1:0"))
          listener:accept() -- So that no deadlock is suspected.
        end)
        topic:publish(2)
      end)
      assert(#topic == 0)
    ]]
  end)

  it("finds a dropped one when trypublish has no room", function()
    support.check [[
      local topic = gmp.topic()
      gmp.run(function() topic:subscribe { capacity = 1 } end)
      assert(topic:trypublish(1))
      topic:trypublish(2, "1ms")
      assert(topic:trypublish(3, "1h") and #topic == 0)
    ]]
  end)

  it("lets a test's clock jump while a publisher is blocked", function()
    support.check [[
      gmp.test(function()
        local topic = gmp.topic()
        local subscription = topic:subscribe { capacity = 1 }
        gmp.go(function() gmp.sleep "1h"; subscription:recv() end)
        for n = 1, 2 do topic:publish(n) end
        assert(gmp.now() == 3600 and subscription:recv() == 2)
      end)
    ]]
  end)

  it("does not hide a deadlock", function()
    local result = support.run [[
      local topic = gmp.topic()
      local kept = topic:subscribe { capacity = 1 }
      for n = 1, 2 do topic:publish(n) end
    ]]
    assert.matches("deadlock.*topic publish", result.stderr)
  end)

  it("closes its subscriptions, and fails its publishers", function()
    local full, empty = topic:subscribe { capacity = 1 }, topic:subscribe()
    local publishing = begin(publish, "kept", "refused")
    empty:recv()
    local receiving = begin(empty.recv, empty)
    topic:close()
    topic:close()
    raises("publish on closed topic", publishing.wait, publishing)
    raises("publish on closed topic", topic.trypublish, topic, 1)
    assert.same({ nil, "closed" }, { receiving:wait() })
    assert.same({ "kept", "closed" }, drain(full))
    assert.same({ "closed" }, drain(topic:subscribe()))
  end)

  it("keeps one order among heaps, with timeouts and subscribers that come and go", function()
    support.program "topic_order"
  end)

  it("encodes and stores a value once, and decodes it once in a heap", function()
    support.check [[
      local parcel = require "parcel"
      gmp.config { heap_limit = 4 << 20 }
      gmp.offload(function()
        local topic, subscriptions, kept = gmp.topic(), {}, {}
        for i = 1, 1000 do subscriptions[i] = topic:subscribe() end
        for n = 1, 5 do topic:publish(tostring(n):rep(16 << 10)) end
        topic:publish(parcel.new(7))
        assert(parcel.payloads() == 1)
        for _, subscription in ipairs(subscriptions) do
          for _ = 1, 6 do kept[#kept + 1] = subscription:recv() end
        end
        assert(kept[6] == kept[6000] and #kept[5999] == 16 << 10 and parcel.payloads() == 0)
      end)
    ]]
  end)

  it("keeps no more values than are in flight, over a long stream to two heaps", function()
    support.check [[
      local parcel, topic, group = require "parcel", gmp.topic(), gmp.group()
      local function count(...)
        local total = 0
        while true do
          for _, subscription in ipairs { ... } do
            if not subscription:recv() then return total end
            total = total + 1
          end
        end
      end
      local small = { capacity = 4 }
      local one = group:spawn(count, topic:subscribe(small), topic:subscribe(small))
      local other = group:spawn(count, topic:subscribe(small), topic:subscribe(small))
      for n = 1, 2000 do
        topic:publish(parcel.new(n))
        assert(parcel.payloads() < 20)
      end
      topic:close()
      assert(one:wait() == 4000 and other:wait() == 4000)
    ]]
  end)

  it("frees subscriptions that only its own messages hold", function()
    support.check [[
      local parcel, topic = require "parcel", gmp.topic()
      gmp.run(function()
        local dropping = topic:subscribe { capacity = 1, on_full = "drop" }
        topic:publish { dropping }
      end)
      collectgarbage "stop"
      topic:publish(1)
      local witness = topic:subscribe()
      gmp.run(function() topic:publish { topic:subscribe(), topic, parcel.new(1) } end)
      gmp.offload(function() witness:recv() end)
      repeat collectgarbage(); gmp.yield() until #topic == 1 and parcel.payloads() == 0
    ]]
  end)

  it("raises in each receiver of a value that cannot be decoded, and goes on", function()
    local one, other = topic:subscribe(), topic:subscribe()
    publish(require("parcel").new(-2), "next")
    for _, subscription in ipairs { one, other } do
      raises("damaged", subscription.recv, subscription)
      assert.equal("next", subscription:recv())
    end
  end)

  it("does not let a slice end among subscribers that change its table", function()
    support.check [[
      gmp.config { slice = 0.001 }
      local topic, group, clock = gmp.topic(), gmp.group(), os.clock
      local function slowly()
        local limit = clock() + 0.02
        while clock() < limit do end
        return 1
      end
      for _ = 1, 3 do
        group:go(function(subscription)
          local record = subscription:recv()
          record.total = record.total + slowly()
        end, topic:subscribe())
      end
      local witness = topic:subscribe()
      topic:publish { total = 0 }
      group:wait()
      assert(witness:recv().total == 3)
    ]]
  end)

  it("lets a script end with publishers and subscribers parked", function()
    support.check [[
      local topic = gmp.topic()
      local full, empty = topic:subscribe { capacity = 1 }, topic:subscribe()
      gmp.go(function() for _ in empty:iter() do end end)
      gmp.go(function() while full do topic:publish { topic, full } end end)
      gmp.spawn(topic.publish, topic, { "far" })
      gmp.yield()
    ]]
  end)

  it("is used from C", function()
    support.succeeded(support.host "topics")
  end)
end)
