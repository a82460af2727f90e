-- The bytes that gmp.nats sends and accepts. Queues keep them across releases, so a row of these
-- tables may be added, but never changed or removed.
local brokers = require "spec.support.brokers"
local gmp = require "gmp"
local tablex = require "pl.tablex"
local nats = require "gmp.nats"

local assert_raises = require("spec.support.tasks").assert_raises

local function bytes(hex)
  return (hex:gsub(" *(%x%x)", function(digits)
    return string.char(tonumber(digits, 16))
  end))
end

local function nested(depth)
  return depth == 0 and 1 or { nested(depth - 1) }
end

-- What a value is written as, and is read from.
local WRITTEN = {
  { false, "c2" },
  { true, "c3" },
  { 0, "00" },
  { 127, "7f" },
  { 128, "cc 80" },
  { 256, "cd 0100" },
  { 65536, "ce 00010000" },
  { (1 << 53) + 1, "cf 0020000000000001" },
  { math.maxinteger, "cf 7fffffffffffffff" },
  { -1, "ff" },
  { -33, "d0 df" },
  { -129, "d1 ff7f" },
  { -32769, "d2 ffff7fff" },
  { -(1 << 32) - 1, "d3 fffffffeffffffff" },
  { math.mininteger, "d3 8000000000000000" },
  { 1.0, "cb 3ff0000000000000" },
  { 0.1, "cb 3fb999999999999a" },
  { -0.0, "cb 8000000000000000" },
  { math.huge, "cb 7ff0000000000000" },
  { "", "a0" },
  { "a\0é€😀", "ab 61 00 c3a9 e282ac f09f9880" },
  { ("a"):rep(32), "d9 20" .. ("61"):rep(32) },
  { ("a"):rep(1000), "da 03e8" .. ("61"):rep(1000) },
  { "\xff\0", "c4 02 ff00" },
  { "\xc0\x80", "c4 02 c080" }, -- Overlong.
  { "\xed\xa0\x80", "c4 03 eda080" }, -- A surrogate.
  { "\xe2\x82", "c4 02 e282" }, -- Cut short.
  { {}, "90" },
  { { 1, "a", { false } }, "93 01 a161 91c2" },
  { { url = { depth = 2 } }, "81 a375726c 81 a56465707468 02" },
  { { [2] = 1 }, "81 02 01" },
  { { [0] = 1 }, "81 00 01" },
  { { [true] = { [0.5] = 1 } }, "81 c3 81 cb3fe0000000000000 01" },
  { nested(100), ("91"):rep(100) .. "01" },
}

-- What only other languages write.
local READ = {
  { nil, "c0" },
  { 1.5, "ca 3fc00000" },
  { 1, "d3 0000000000000001" },
  { "a", "db 00000001 61" },
  { "a", "c6 00000001 61" },
  { {}, "80" },
  { { 1, nil, 3 }, "dd 00000003 01 c0 03" },
  { { b = 2 }, "df 00000002 a161 c0 a162 02" },
  { { a = 2 }, "82 a161 01 a161 02" },
  { "\27Lua", "a4 1b4c7561" },
}

local REFUSED = {
  "",
  "c1",
  "01 01",
  "a2 61",
  "dd ffffffff",
  "df ffffffff 01",
  "db ffffffff",
  "cf 8000000000000000",
  "d6 ff 00000000",
  "81 c0 01",
  "81 90 01",
  "81 cb7ff8000000000000 01",
  ("91"):rep(101) .. "01",
}

-- Tells 1 from 1.0, and 0.0 from -0.0.
local function exact(value)
  if type(value) == "table" then
    return tablex.map(exact, value)
  end
  return ("%q"):format(value)
end

describe("the format of gmp.nats", function()
  local broker, nc, echo
  lazy_setup(function()
    broker = brokers.start()
    nc = assert(nats.connect(broker.url))
    local requests = assert(nc:subscribe("echo", { raw = true }))
    echo = gmp.task(function()
      for message in requests:iter() do
        message:reply(message.value)
      end
    end)
  end)
  lazy_teardown(function()
    nc:close()
    echo:wait()
    broker:close()
  end)

  it("writes these bytes", function()
    local sub <close> = assert(nc:subscribe("written", { raw = true }))
    for _, row in ipairs(WRITTEN) do
      nc:publish("written", row[1])
      assert.equal(bytes(row[2]), sub:recv().value)
    end
  end)

  it("opens these jobs, stored under these names by a client that knows nothing of gmp", function()
    local function ask(subject, text)
      local answer = assert(nc:request(subject, text, nil, { raw = true }))
      assert.not_matches('"error"', answer)
    end
    ask(
      "$JS.API.STREAM.CREATE.gmp-old~jobs",
      '{"name":"gmp-old~jobs","subjects":["gmp.queue.old.jobs"],"retention":"workqueue"}'
    )
    ask(
      "$JS.API.CONSUMER.DURABLE.CREATE.gmp-old~jobs.workers",
      '{"stream_name":"gmp-old~jobs","config":{"durable_name":"workers","ack_policy":"explicit"}}'
    )
    local queue <close> = assert(nc:queue "old.jobs")
    for _, rows in ipairs { WRITTEN, READ } do
      for _, row in ipairs(rows) do
        ask("gmp.queue.old.jobs", bytes(row[2]))
        local job = queue:chan():recv()
        assert.same(exact(row[1]), exact(job.value))
        job:ack()
      end
    end
  end)

  -- Has `text` come back as the reply to a request.
  local function decode(text)
    local sub <close> = assert(nc:subscribe("decode", { raw = true }))
    local asking = gmp.task(nc.request, nc, "decode")
    sub:recv():reply(text)
    return asking:wait()
  end

  it("refuses these bytes", function()
    for _, hex in ipairs(REFUSED) do
      local value, why = decode(bytes(hex))
      assert.is_nil(value)
      assert(why:find "^malformed: " or why == "too deep", why)
    end
  end)

  it("decodes or refuses any corruption of a message", function()
    local sound = bytes "83 a161 93 01 cb3ff0000000000000 c4020000 a162 dc0001 80 05 d1ff7f"
    for _ = 1, 200 do
      local at = math.random(#sound)
      local text = sound:sub(1, at - 1) .. string.char(math.random(0, 255)) .. sound:sub(at + 1)
      local value, why = decode(text)
      assert(value or why:find "^malformed: ", why)
    end
  end)

  it("keeps NaN, every byte, holes, mixed keys and large values", function()
    local every = string.char(table.unpack(require("pl.List").range(0, 255)))
    local value = { 1, nil, 3, every = every, large = every:rep(2000), [-1] = { 2.0 } }
    assert.same(exact(value), exact(nc:request("echo", value)))
    local nan = nc:request("echo", 0 / 0)
    assert.is_true(nan ~= nan)
  end)

  it("keeps maps of every size of header, inside one another", function()
    local value = {}
    for _, count in ipairs { 15, 16, 65535, 65536 } do
      value = { [0] = value }
      for i = 2, count do
        value[-i] = true
      end
    end
    assert.is_true(tablex.deepcompare(value, nc:request("echo", value, 20)))
  end)

  it("calls no metamethod, and drops metatables", function()
    local value = setmetatable({ 1 }, { __pairs = error, __len = error, __index = error })
    local copy = nc:request("echo", value)
    assert.same({ 1 }, copy)
    assert.is_nil(getmetatable(copy))
  end)

  it("refuses at the sender what cannot travel", function()
    local queue = assert(nc:queue "refusals")
    local cycle, bomb = {}, {}
    cycle.again = cycle
    for _ = 1, 60 do
      bomb = { bomb, bomb }
    end
    for _, case in ipairs {
      { print, "cannot send a function" },
      { { ("x"):rep(1000), { function() end } }, "cannot send a function" },
      { gmp.chan(), "cannot send a userdata" },
      { { nc }, "cannot send a userdata" },
      { coroutine.create(print), "cannot send a thread" },
      { { [{}] = 1 }, "has a table as a key" },
      { cycle, "too deep" },
      { nested(101), "too deep" },
      { bomb, "too large" },
      { ("x"):rep(1 << 20), "too large" },
    } do
      assert_raises(case[2], nc.publish, nc, "a", case[1])
      assert_raises(case[2], nc.request, nc, "a", case[1])
      assert_raises(case[2], queue.put, queue, case[1])
    end
    assert.equal(0, queue:size())
  end)

  it("sends and receives raw strings on a raw connection", function()
    local raw <close> = assert(nats.connect(broker.url, { raw = true }))
    local sub, queue = assert(raw:subscribe "raw"), assert(raw:queue "raw")
    for _, text in ipairs { "", "\xc1\0 not MessagePack" } do
      raw:publish("raw", text)
      assert.equal(text, sub:recv().value)
      assert.equal(text, raw:request("echo", text))
      assert.is_true(queue:put(text))
      assert.equal(text, queue:chan():recv().value)
    end
    assert_raises("must be a string, not a number", raw.publish, raw, "raw", 1)
  end)
end)
