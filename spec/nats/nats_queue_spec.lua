-- gmp.nats: durable work queues, against servers that these specs start.
local brokers = require "spec.support.brokers"
local cjson = require "cjson"
local gmp = require "gmp"
local nats = require "gmp.nats"
local support = require "spec.support"
local tasks_support = require "spec.support.tasks"

local assert_raises = tasks_support.assert_raises

local function fill(queue, count)
  for i = 1, count do
    assert.is_true(queue:put(i))
  end
end

local function await(condition)
  while not condition() do
    gmp.sleep "5ms"
  end
end

describe("a queue of gmp.nats", function()
  local broker, nc, name
  local number = 0
  lazy_setup(function()
    broker = brokers.start()
  end)
  lazy_teardown(function()
    broker:close()
  end)
  before_each(function()
    nc = assert(nats.connect(broker.url))
    number = number + 1
    name = "q" .. number
  end)
  after_each(function()
    nc:close()
  end)

  local function open(options)
    return assert(nc:queue(name, options))
  end

  local function ask(action, text)
    local subject = "$JS.API." .. action:format("gmp-" .. name)
    return cjson.decode((assert(nc:request(subject, text or "", nil, { raw = true }))))
  end

  local function consumer()
    return ask "CONSUMER.INFO.%s.workers"
  end

  local function check(source)
    local prelude = "local nc, name = assert(gmp.nats.connect(arg[1])), arg[2]; "
    return support.check(prelude .. source, { args = { broker.url, name } })
  end

  it("delivers jobs in order, and forgets those that are acknowledged", function()
    local queue = open()
    fill(queue, 20)
    assert.equal(20, queue:size())
    for i = 1, 20 do
      local job = queue:chan():recv()
      assert.same({ i, 1 }, { job.value, job.attempt })
      assert.is_true(job:ack())
      assert.is_true(job:ack())
    end
    await(function()
      return queue:size() == 0
    end)
  end)

  it("has a channel that works in select, with timeouts and with cancellation", function()
    local queue = open()
    local jobs = queue:chan()
    assert.equal(jobs, queue:chan())
    assert.same({ nil, "timeout" }, { jobs:recv "1ms" })
    local task = tasks_support.begin(jobs.recv, jobs)
    task:cancel()
    tasks_support.assert_canceled(task)
    queue:put "found"
    local index, job = gmp.select { gmp.chan(), jobs }
    assert.same({ 2, "found" }, { index, job.value })
  end)

  it("crosses heaps, as do its channel and its jobs", function()
    local queue = open()
    local job = gmp.offload(function(there)
      assert(there:put { n = 7 })
      return there:chan():recv()
    end, queue)
    local jobs = gmp.offload(function(there)
      return there:chan()
    end, queue)
    assert.equal(queue:chan(), jobs)
    assert.equal(
      7,
      gmp.offload(function(there)
        return there:ack() and there.value.n
      end, job)
    )
    await(function()
      return queue:size() == 0
    end)
  end)

  it("delivers a job again on retry, at once or after a delay", function()
    local queue = open { ack_wait = "1h" }
    queue:put "again"
    assert.is_true(queue:chan():recv():retry())
    local job = queue:chan():recv()
    local asked = gmp.now()
    job:retry "100ms"
    job:ack() -- Too late: the first answer counts.
    job = queue:chan():recv()
    assert.is_true(gmp.now() - asked >= 0.09)
    assert.same({ "again", 3 }, { job.value, job.attempt })
  end)

  it("delivers a job again after ack_wait, which a later opening keeps or changes", function()
    open { ack_wait = "1h" }
    open { ack_wait = "200ms" }
    local queue = open()
    assert.equal(2e8, consumer().config.ack_wait)
    local started = gmp.now()
    queue:put "forgotten"
    assert.equal("forgotten", queue:chan():recv().value)
    assert.equal("forgotten", queue:chan():recv().value)
    assert.is_true(gmp.now() - started >= 0.2)
    assert.equal(1, queue:size())
  end)

  it("goes on delivering however many jobs wait for a retry", function()
    open { ack_wait = "2h" }
    local queue, group = open { ack_wait = "1h", prefetch = 100 }, gmp.group()
    for _ = 1, 100 do
      group:go(fill, queue, 12)
    end
    group:wait()
    for _ = 1, 1200 do
      assert(queue:chan():recv(10)):retry "1h"
    end
  end)

  it("opens on a server that limits the unacknowledged jobs", function()
    local strict <close> =
      brokers.start 'jetstream { store_dir: "s", limits { max_ack_pending: 9 } }'
    local connection <close> = assert(nats.connect(strict.url))
    local queue = assert(connection:queue "limited")
    queue:put(1)
    assert.equal(1, queue:chan():recv().value)
  end)

  it("lets a busy worker keep its job, and the one that waits behind it", function()
    local queue = open { ack_wait = 1.5 }
    fill(queue, 2)
    local job = queue:chan():recv()
    for _ = 1, 20 do
      gmp.sleep "100ms"
      job:touch()
    end
    job:ack()
    job = queue:chan():recv()
    assert.same({ 2, 1, 0 }, { job.value, job.attempt, consumer().num_redelivered })
  end)

  for _, prefetch in ipairs { 1, 8 } do
    it(("fetches only the %d that an idle worker has room for"):format(prefetch), function()
      local idle = open { prefetch = prefetch > 1 and prefetch or nil }
      fill(idle, 50)
      await(function()
        return #idle:chan() == prefetch
      end)
      local busy = open():chan()
      for i = prefetch + 1, 50 do
        assert.equal(i, busy:recv().value)
      end
      assert.same({ prefetch, prefetch }, { #idle:chan(), idle:chan():cap() })
    end)
  end

  it("does not let a worker that has gone silent keep a job", function()
    local silent = open { ack_wait = "200ms" }
    silent:put "wanted"
    await(function()
      return #silent:chan() == 1
    end)
    assert.equal("wanted", open():chan():recv().value)
  end)

  for _, ending in ipairs { "jobs:close()", "queue:close()", "nc:close()", "os.exit()", "" } do
    it(("gives back at once what it has not delivered, on %q"):format(ending), function()
      local queue = open { ack_wait = "1h" }
      fill(queue, 20)
      check([[
        local queue = assert(nc:queue(name, { prefetch = 4 }))
        local jobs = queue:chan()
        for _ = 1, 3 do jobs:recv():ack() end ]] .. ending)
      local values = {}
      for i = 4, 20 do
        values[i - 3] = assert(queue:chan():recv(10)).value
      end
      table.sort(values)
      assert.same(require("pl.List").range(4, 20), values)
    end)
  end

  it("opens a new channel after one is closed, but not after the queue is", function()
    local queue = open { ack_wait = "1h" }
    for i = 1, 20 do
      queue:chan():close()
      queue:put(i)
      assert.equal(i, assert(queue:chan():recv(10)).value)
    end
    queue:close()
    assert.same({ nil, "closed" }, { queue:chan():recv() })
    assert.same({ nil, "closed" }, { queue:put(1) })
  end)

  it("reports a bad job once, moves it aside, and goes on", function()
    local bad = { "\xc1", ("\x91"):rep(200) .. "\0", ("\0"):rep(1001) }
    local raw = open { raw = true }
    for _, text in ipairs { bad[1], bad[2], bad[3], "\xa4fine" } do
      raw:put(text)
    end
    local output = check [[
      local warnings = gmp.chan(10)
      gmp.config { on_error = function(text) warnings:send(text) end }
      local job = assert(nc:queue(name, { max_size = 1000 })):chan():recv()
      print(job.value, job:ack())
      for _ = 1, 3 do print((warnings:recv():gsub(name, "Q"))) end]]
    local moved = "moved a job from the queue 'Q' to 'Q.rejected': "
    local expected = "fine\ttrue\n%smalformed: it is not MessagePack\n%stoo deep\n%stoo large\n"
    assert.equal(expected:format(moved, moved, moved), output)
    await(function()
      return raw:size() == 0
    end)
    local rejected = assert(nc:queue(name .. ".rejected", { raw = true }))
    for _, text in ipairs(bad) do
      assert.equal(text, rejected:chan():recv().value)
    end
  end)

  it("keeps its jobs through a crash, and stores a put that was made meanwhile", function()
    local queue = open()
    fill(queue, 3)
    broker:stop()
    assert.same({ nil, "timeout" }, { queue:put("given up", "1ms") })
    local putting = tasks_support.begin(queue.put, queue, 4)
    local jobs = queue:chan()
    broker:start()
    assert.is_true(putting:wait())
    for i = 1, 4 do
      assert.equal(i, jobs:recv().value)
    end
  end)

  it("stores a put once, though it is sent again for lack of an answer", function()
    local subject = "gmp.queue." .. name
    local mute = { name = "gmp-" .. name, subjects = { subject }, no_ack = true }
    assert.is_nil(ask("STREAM.CREATE.%s", cjson.encode(mute)).error)
    local queue, copies = open(), assert(nc:subscribe(subject))
    local putting <close> = gmp.task(queue.put, queue, "once")
    assert.same({ "once", "once" }, { copies:recv().value, copies:recv().value })
    assert.is_true(tasks_support.is_running(putting))
    assert.equal(1, queue:size())
  end)

  it("refuses a put when the stream is full, and drops nothing", function()
    local queue = open()
    local config = ask("STREAM.INFO.%s").config
    local limited = { name = config.name, subjects = config.subjects, max_msgs = 2 }
    limited.retention, limited.discard = config.retention, config.discard
    assert.is_nil(ask("STREAM.UPDATE.%s", cjson.encode(limited)).error)
    fill(queue, 2)
    assert.same({ nil, "maximum messages exceeded" }, { queue:put(3) })
    assert.equal(1, open():chan():recv().value)
  end)

  it("takes the largest job that it does not refuse", function()
    local queue, largest = open { raw = true }, ("x"):rep((1 << 20) - 128)
    assert_raises("too large", queue.put, queue, largest .. "x")
    assert.is_true(queue:put(largest))
    assert.is_true(queue:chan():recv().value == largest)
  end)

  it("runs the program in the manual", function()
    local source = require("pl.utils").readfile("docs/clustering.md"):match "```lua\n(.-)```"
    assert.equal("144\ncat.png\n", support.check((source:gsub("nats://[%d.:]+", broker.url))))
  end)

  it("can be deleted", function()
    local queue, other = open(), open()
    fill(queue, 2)
    assert.is_true(queue:delete())
    assert.same({ nil, "the queue has been deleted" }, { other:size() })
    assert.equal(0, open():size())
  end)

  it("tells workers that their queue has been deleted", function()
    local output = check [[
      local warnings = gmp.chan(1)
      gmp.config { on_error = function(text) warnings:send(text) end }
      local early, late = assert(nc:queue(name)), assert(nc:queue(name))
      early:put(1)
      early:chan():recv()
      assert(nc:queue(name):delete())
      print(warnings:recv())
      late:chan()
      print(warnings:recv())]]
    assert.equal(("the queue '%s' has been deleted\n"):format(name):rep(2), output)
  end)

  it("fetches within the server's limit on a batch", function()
    local strict <close> =
      brokers.start 'jetstream { store_dir: "s", limits { max_request_batch: 2 } }'
    local connection <close> = assert(nats.connect(strict.url))
    local queue = assert(connection:queue("limited", { prefetch = 8 }))
    fill(queue, 8)
    for i = 1, 8 do
      assert.equal(i, assert(queue:chan():recv(10)).value)
    end
  end)

  local function replace_consumer(config)
    config.durable_name, config.ack_policy = "workers", "explicit"
    local request = cjson.encode { stream_name = "gmp-" .. name, config = config }
    assert.is_nil(ask("CONSUMER.DELETE.%s.workers").error)
    assert.is_nil(ask("CONSUMER.DURABLE.CREATE.%s.workers", request).error)
  end

  it("adapts to limits that its consumer is given after the opening", function()
    local queue = open { prefetch = 8 }
    replace_consumer { max_batch = 2, max_expires = 2e8 }
    fill(queue, 8)
    for i = 1, 8 do
      assert.equal(i, assert(queue:chan():recv(10)).value)
    end
  end)

  it("reports why the server gives it no jobs", function()
    open()
    replace_consumer { deliver_subject = "elsewhere" }
    local output = check [[
      local warnings = gmp.chan(1)
      gmp.config { on_error = function(text) warnings:send(text) end }
      assert(nc:queue(name)):chan()
      print(warnings:recv())]]
    assert.matches("^the queue 'q%d+' gives no jobs: .*push based", output)
  end)

  for _, state in ipairs { "fetching", "full" } do
    it(("reports and replaces a consumer that is deleted while it is %s"):format(state), function()
      local output = check(("local is_full = %s"):format(state == "full") .. [[

        local warnings = gmp.chan(1)
        gmp.config { on_error = function(text) warnings:send(text) end }
        local queue = assert(nc:queue(name))
        local jobs = queue:chan()
        queue:put "before"
        while #jobs == 0 do gmp.sleep "1ms" end
        if not is_full then jobs:recv() end
        nc:request(("$JS.API.CONSUMER.DELETE.gmp-%s.workers"):format(name), "", nil, { raw = true })
        queue:put "after"
        repeat until jobs:recv().value == "after"
        print(warnings:recv())]])
      local warning = "the queue '%s' had lost its consumer, which has been created again\n"
      assert.equal(warning:format(name), output)
    end)
  end

  it("goes on, with its unanswered jobs, after a subscription was refused", function()
    local small <close> = brokers.start(brokers.JETSTREAM .. "max_subscriptions: 8")
    local connection <close> = assert(nats.connect(small.url))
    local queue = assert(connection:queue("q", { ack_wait = "1h" }))
    fill(queue, 2)
    local held = queue:chan():recv()
    await(function()
      return #queue:chan() == 1
    end)
    repeat
      local sub = connection:subscribe "a"
    until not sub
    assert.same({ nil, "maximum subscriptions exceeded" }, { connection:subscribe "a" })
    held:ack()
    assert.is_true(queue:put(3))
    for i = 2, 3 do
      local job = queue:chan():recv()
      assert.equal(i, job.value)
      job:ack()
    end
    await(function()
      return queue:size() == 0
    end)
  end)

  -- The stream is moved off the queue's subject, and the spec answers in its place.
  for answer, text in pairs {
    ["a duplicate without a sequence"] = '{"stream":"s","seq":0,"duplicate":true}',
    ["error 10158"] = '{"error":{"code":409,"err_code":10158,"description":"in process"},"seq":0}',
    ["error 10167"] = '{"error":{"code":429,"err_code":10167,"description":"too many"},"seq":0}',
  } do
    it(("sends a put again that is answered with %s"):format(answer), function()
      local deaf = { name = "gmp-" .. name, subjects = { name } }
      assert.is_nil(ask("STREAM.CREATE.%s", cjson.encode(deaf)).error)
      local queue, puts = open(), assert(nc:subscribe("gmp.queue." .. name, { raw = true }))
      local putting <close> = gmp.task(queue.put, queue, "job")
      puts:recv():reply(text)
      assert(puts:recv(10)):reply '{"stream":"s","seq":7,"duplicate":true}'
      assert.is_true(putting:wait())
    end)
  end

  describe("with a percent sign in its name", function()
    local function drain(queue, expected)
      assert.equal(#expected, queue:size())
      for _, value in ipairs(expected) do
        local job = assert(queue:chan():recv(10))
        assert.is_true(value == job.value and job.attempt == 1)
        job:ack()
      end
      await(function()
        return queue:size() == 0
      end)
    end

    -- The stream and consumer of version 1 of the stored format.
    local function store_as_version_1(jobs)
      local subject = "gmp.queue." .. name
      name = name:gsub("%.", "~")
      local stream = { name = "gmp-" .. name, subjects = { subject }, retention = "workqueue" }
      stream.discard, stream.storage = "new", "file"
      assert.is_nil(ask("STREAM.CREATE.%s", cjson.encode(stream)).error)
      local config = { durable_name = "workers", ack_policy = "explicit", ack_wait = 77e9 }
      local request = cjson.encode { stream_name = stream.name, config = config }
      assert.is_nil(ask("CONSUMER.DURABLE.CREATE.%s.workers", request).error)
      for _, job in ipairs(jobs) do
        local answer, why
        repeat -- In a cluster, the node may not have heard of the stream yet.
          answer, why = nc:request(subject, job, nil, { raw = true })
        until why ~= "no responders"
        assert.matches('"seq": ?[1-9]', answer)
      end
      return subject:sub(#"gmp.queue." + 1)
    end

    it("forgets acknowledged jobs, and is no other name's queue", function()
      local names = { "a%b", "a.b", "a%%b", "a.%b", "a%.b", "a%20b", "100%", ("%"):rep(128) }
      for _, each in ipairs(names) do
        assert.is_true(assert(nc:queue(each)):put(each))
      end
      for _, each in ipairs(names) do
        drain(assert(nc:queue(each)), { each })
      end
    end)

    it("opens whole what version 1 of the stored format holds", function()
      local jobs = { "first", "", "\0\255", ("x"):rep(1 << 20), "last" }
      name = "old.50%20"
      local queue = assert(nc:queue(store_as_version_1(jobs), { raw = true }))
      assert.equal(404, ask("STREAM.INFO.%s").error.code)
      drain(queue, jobs)
      name = "old~50~20~~9168e451284a0782"
      assert.equal(77e9, consumer().config.ack_wait)
    end)

    it("moves each of those jobs once, when several open it together in a cluster", function()
      local nodes <close> = brokers.cluster()
      nc:close()
      nc = assert(nats.connect(nodes.url))
      local _ <close> = nc
      assert(nc:queue "ready")
      local jobs = require("pl.List").range(100):map(tostring)
      name = "shared%s"
      local old, group = store_as_version_1(jobs), gmp.group()
      for _ = 1, 4 do
        group:go(function()
          assert(nc:queue(old))
        end)
      end
      group:wait()
      drain(assert(nc:queue(old, { raw = true })), jobs)
    end)
  end)

  it("says when the server has no JetStream", function()
    local plain <close> = brokers.start ""
    local connection <close> = assert(nats.connect(plain.url))
    assert.same({ nil, "the server does not have JetStream enabled" }, { connection:queue "a" })
  end)

  it("names what is wrong with an argument", function()
    assert_raises("may not contain spaces", nc.queue, nc, "a b")
    assert_raises("may not contain * > /", nc.queue, nc, "a/b")
    assert_raises("at most 128 bytes", nc.queue, nc, ("a"):rep(129))
    assert_raises("unknown option 'ackwait'", nc.queue, nc, "a", { ackwait = 1 })
    assert_raises("and finite", nc.queue, nc, "a", { ack_wait = math.huge })
    assert_raises("cannot send nil", open().put, open())
    assert_raises("job expected", nats.Job.ack, {})
  end)
end)

describe("a queue in a cluster", function()
  it("does not call a put stored while its leader has no quorum", function()
    local nodes <close> = brokers.cluster()
    local setup <close> = assert(nats.connect(nodes.url))
    assert(assert(setup:queue "q"):put "stored")
    local info = setup:request("$JS.API.STREAM.INFO.gmp-q", "", nil, { raw = true })
    local leader = nodes[tonumber(cjson.decode(info).cluster.leader:match "%d")]
    local connection <close> = assert(nats.connect(leader.url))
    local queue = assert(connection:queue "q")
    local copies = assert(connection:subscribe "gmp.queue.q")
    setup:close()
    for _, node in ipairs(nodes) do
      if node ~= leader then
        node:stop()
      end
    end
    local putting <close> = gmp.task(queue.put, queue, "in doubt")
    for _ = 1, 3 do -- The third copy shows that the answer to the second was not believed.
      assert.equal("in doubt", assert(copies:recv(10)).value)
    end
    assert.is_true(tasks_support.is_running(putting))
  end)

  it("loses no job when a worker is killed and a node is restarted", function()
    local result = support.execute({ support.lua, "spec/soak/nats.lua", 600 }, { timeout = 60 })
    assert.matches("600 jobs stored, 600 done, 0 lost", support.succeeded(result))
  end)
end)
