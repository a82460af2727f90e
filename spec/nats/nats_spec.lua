-- gmp.nats: connections, subscriptions and requests, against servers that these specs start.
local brokers = require "spec.support.brokers"
local certificates = require "spec.support.certificates"
local gmp = require "gmp"
local nats = require "gmp.nats"
local splitlines = require("pl.stringx").splitlines
local support = require "spec.support"
local tasks_support = require "spec.support.tasks"

local begin, assert_raises = tasks_support.begin, tasks_support.assert_raises
local assert_canceled, is_running = tasks_support.assert_canceled, tasks_support.is_running

local PRELUDE = "local nc = assert(gmp.nats.connect(arg[1])); "

local function serve(sub, answer)
  return gmp.task(function()
    for message in sub:iter() do
      assert(message:reply(answer(message.value)))
    end
  end)
end

local function await_state(nc, is_connected)
  while nc:connected() ~= is_connected do
    gmp.sleep "5ms"
  end
end

describe("gmp.nats", function()
  local broker, nc
  lazy_setup(function()
    broker = brokers.start ""
  end)
  lazy_teardown(function()
    broker:close()
  end)
  before_each(function()
    nc = assert(nats.connect(broker.url))
  end)
  after_each(function()
    nc:close()
  end)

  local function check(source)
    return support.check(PRELUDE .. source, { args = { broker.url } })
  end

  it("takes frozen lists and options", function()
    local frozen = gmp.freeze { urls = { broker.url }, options = { raw = true } }
    local other <close> = assert(nats.connect(frozen.urls, frozen.options))
    assert.is_true(other:connected())
    assert_raises("needs 'cert'", nats.connect, broker.url, gmp.freeze { tls = { key = "k" } })
  end)

  describe("a subscription", function()
    it("fails, and is freed, if its connection closes as it starts", function()
      local source = [[
        assert(package.loadlib(package.searchpath("closing_nats", package.cpath), "*"))
        local nc <close> = assert(gmp.nats.connect(arg[1]))
        local bytes_in_use = require "closing_nats"
        local count, subject, before = 500, ("a"):rep(1000), bytes_in_use()
        for _ = 1, count do
          local sub, why = nc:subscribe(subject)
          assert(not sub and why:lower():find "invalid subscription", why)
        end
        repeat -- The connection's own thread frees them.
          collectgarbage()
          gmp.sleep "1ms"
        until bytes_in_use() - before < count * #subject
      ]]
      support.check(source, { args = { broker.url } })
    end)

    it("is a channel of subjects and values, in order", function()
      local sub = assert(nc:subscribe "game.*.moves")
      for i = 1, 1000 do
        assert.is_true(nc:publish("game." .. i .. ".moves", { turn = i }))
      end
      for i = 1, 1000 do
        assert.same({ subject = "game." .. i .. ".moves", value = { turn = i } }, sub:recv())
      end
    end)

    it("works in select, with timeouts and with cancellation", function()
      local sub, other = assert(nc:subscribe "news"), gmp.chan()
      assert.same({ nil, "timeout" }, { sub:recv "1ms" })
      assert.is_nil(gmp.select { other, sub, timeout = "1ms" })
      local task = begin(sub.recv, sub)
      task:cancel()
      assert_canceled(task)
      nc:publish("news", false)
      assert.same({ 2, { subject = "news", value = false } }, { gmp.select { other, sub } })
    end)

    it("shares the messages within a group, each going to one member", function()
      local a = assert(nc:subscribe("work", { group = "crew" }))
      local b = assert(nc:subscribe("work", { group = "crew" }))
      local seen, counts = {}, { 0, 0 }
      for i = 1, 200 do
        nc:publish("work", i)
      end
      for _ = 1, 200 do
        local index, message = gmp.select { a, b }
        assert.is_nil(seen[message.value])
        seen[message.value], counts[index] = true, counts[index] + 1
      end
      assert.is_true(counts[1] > 0 and counts[2] > 0)
    end)

    it("crosses heaps, as do its connection and its messages", function()
      local sub = assert(nc:subscribe "square")
      gmp.spawn(function(requests)
        gmp.offload(function(message)
          message:reply(message.value * message.value)
        end, requests:recv())
      end, sub)
      local answer, same = gmp.offload(function(connection)
        return connection:request("square", 12), connection
      end, nc)
      assert.equal(144, answer)
      assert.is_true(same == nc)
    end)

    it("ends when it is closed, and the server stops sending to it", function()
      local sub = assert(nc:subscribe "brief")
      local reader = begin(sub.recv, sub)
      sub:close()
      sub:close()
      assert.same({ nil, "closed" }, { reader:wait() })
      assert.same({ nil, "no responders" }, { nc:request("brief", 1) })
    end)

    it("keeps its connection open when nothing else does", function()
      local sub = assert(nats.connect(broker.url):subscribe "orphan")
      collectgarbage()
      nc:publish("orphan", 1)
      assert.equal(1, sub:recv().value)
      sub:close()
    end)

    for limit, kept in pairs { ["capacity = 10"] = 10, ["max_bytes = 5500"] = 5 } do
      it(("with %s holds no more, and tells what it missed"):format(limit), function()
        local output = check([[
          local warnings = gmp.chan(100)
          gmp.config { on_error = function(text) warnings:send(text) end }
          local sub = assert(nc:subscribe("flood", { ]] .. limit .. [[ }))
          for i = 1, 100 do nc:publish("flood", { i, ("x"):rep(1000) }) end
          print(warnings:recv())
          while #sub + sub:missed() < 100 do gmp.sleep "1ms" end
          local kept = #sub
          for i = 1, kept do
            local message = sub:recv()
            assert(message.value[1] == i and not message.missed)
          end
          nc:publish("flood", "later")
          print(kept, sub:recv().missed, (sub:missed()), #warnings)]])
        local warning = "the subscriber to 'flood' is too slow, and is missing messages: 1 so far"
        assert.equal(("%s\n%d\t%d\t%d\t0\n"):format(warning, kept, 100 - kept, 100 - kept), output)
      end)
    end

    it("reports malformed, deep and large messages, and goes on", function()
      local output = check [[
        local warnings = gmp.chan(100)
        gmp.config { on_error = function(text) warnings:send(text) end }
        local sub = assert(nc:subscribe("in", { max_size = 1000 }))
        for _, bytes in ipairs { "\xc1", ("\x91"):rep(999) .. "\0", ("\0"):rep(1001) } do
          nc:publish("in", bytes, { raw = true })
          print(warnings:recv())
        end
        nc:publish("in", "fine")
        print(sub:recv().value, sub:missed())]]
      assert.same({
        "skipped a message of 1 bytes on 'in': malformed: it is not MessagePack",
        "skipped a message of 1000 bytes on 'in': too deep",
        "skipped a message of 1001 bytes on 'in': too large",
        "fine\t0\t3",
      }, splitlines(output))
    end)
  end)

  describe("a subscription that the server refuses", function()
    it("fails for lack of permission, until that is granted", function()
      local users = "authorization { users = [{ user: a, password: b, permissions: { %s } }] }"
      local guarded <close> = brokers.start(users:format 'subscribe: { deny: "shut.>" }')
      guarded:configure(users:format 'subscribe: { deny: "other" }')
      local source = [[
        local warnings = gmp.chan()
        gmp.config { on_error = function(text) warnings:send(text) end }
        local nc = assert(gmp.nats.connect(arg[1], { user = "a", password = "b" }))
        local function subscribe(...)
          local sub, why = nc:subscribe(...)
          if not sub then assert(warnings:recv(50):find(why, 1, true)) end
          return sub, why
        end
        print(subscribe "shut.door")
        print(subscribe 'shut."door"')
        print(subscribe("shut.door", { group = "g" }))
        gmp.signal.send(tonumber(arg[2]), "HUP")
        local sub
        repeat sub = subscribe "shut.door" until sub
        nc:publish("shut.door", "open")
        print(sub:recv().value)]]
      local refused = "nil\tPermissions Violation for Subscription to "
      assert.same({
        refused .. '"shut.door"',
        refused .. [["shut.\"door\""]],
        refused .. '"shut.door" using queue "g"',
        "open",
      }, splitlines(support.check(source, { args = { guarded.url, guarded.child.pid } })))
    end)

    it("fails for lack of room, and the connection and its other subscriptions go on", function()
      local small <close> = brokers.start "max_subscriptions: 3"
      local connection <close> = assert(nats.connect(small.url))
      local kept, spare = assert(connection:subscribe "kept"), assert(connection:subscribe "spare")
      for _ = 1, 3 do
        assert.same({ nil, "maximum subscriptions exceeded" }, { connection:subscribe "extra" })
        connection:publish("kept", "still")
        assert.equal("still", kept:recv().value)
      end
      spare:close()
      local _ <close> = serve(assert(connection:subscribe "extra"), string.upper)
      assert.equal("ROOM", connection:request("extra", "room"))
    end)

    it("ends, and says so, if the limit has fallen when the connection is made again", function()
      local small <close> = brokers.start "max_subscriptions: 9"
      small:configure "max_subscriptions: 2"
      local source = [[
        local warnings = gmp.chan(10)
        gmp.config { on_error = function(text) warnings:send(text) end }
        local nc = assert(gmp.nats.connect(arg[1]))
        local subs = { assert(nc:subscribe "a"), (assert(nc:subscribe "a")) }
        print "subscribed"
        io.stdout:flush()
        print(warnings:recv())
        print(warnings:recv())
        local ended = gmp.select(subs)
        nc:publish("a", "still")
        print(subs[3 - ended]:recv().value)]]
      local script <close> = support.temporary("local gmp = require 'gmp'" .. source)
      local child <close> = assert(gmp.process.start { support.lua, script.path, small.url })
      assert.equal("subscribed", child.stdout:read "l")
      small:stop()
      small:start()
      assert.same({
        "connecting again, as the server says: maximum subscriptions exceeded",
        "the subscription to 'a' has ended: maximum subscriptions exceeded",
        "still",
      }, splitlines(child.stdout:read "a"))
    end)
  end)

  describe("a request", function()
    it("gets its own reply, among a thousand at once, without a thread each", function()
      local _ <close> = serve(assert(nc:subscribe "double"), function(n)
        return 2 * n
      end)
      local group, threads = gmp.group(), gmp.stats().threads
      for i = 1, 1000 do
        group:go(function()
          assert.equal(2 * i, nc:request("double", i, support.timeout))
        end)
      end
      group:wait()
      assert.is_true(gmp.stats().threads <= threads + gmp.stats().procs)
    end)

    it("may carry nil both ways", function()
      local _ <close> = serve(assert(nc:subscribe "ping"), function() end)
      assert.same({ n = 1 }, table.pack(nc:request "ping"))
    end)

    it("times out, can be canceled, and ignores a late reply", function()
      local sub = assert(nc:subscribe "slow")
      local canceled = gmp.task(nc.request, nc, "slow", "canceled")
      local message = sub:recv()
      canceled:cancel()
      assert_canceled(canceled)
      message:reply "late"
      assert.same({ nil, "timeout" }, { nc:request("slow", "unanswered", "20ms") })
      local _ <close> = serve(sub, string.upper)
      assert.equal("LAST", nc:request("slow", "last"))
    end)

    it("fails on a malformed reply, which a raw request can read", function()
      local _ <close> = serve(assert(nc:subscribe("text", { raw = true })), function()
        return "plain text"
      end)
      assert.same({ nil, "malformed: it is not one MessagePack value" }, { nc:request("text", 1) })
      assert.equal("plain text", nc:request("text", "", nil, { raw = true }))
    end)

    it("is the only kind of message that takes a reply", function()
      local sub = assert(nc:subscribe "told")
      nc:publish("told", 1)
      assert.same({ nil, "not a request" }, { sub:recv():reply(2) })
    end)
  end)

  describe("a connection", function()
    it("wakes everything when it closes, and refuses more", function()
      local sub, idle = assert(nc:subscribe "asked"), assert(nc:subscribe "idle")
      local asking = gmp.task(nc.request, nc, "asked", 1, math.huge)
      local message = sub:recv()
      assert.is_true(nc:close())
      assert.is_true(nc:close())
      assert.is_false(nc:connected())
      for _, results in ipairs {
        { asking:wait() },
        { idle:recv() },
        { message:reply(1) },
        { nc:publish("a", 1) },
        { nc:subscribe "a" },
        { nc:request("a", 1) },
        { nc:queue "a" },
        { nc:flush() },
      } do
        assert.same({ nil, "closed" }, results)
      end
    end)

    for _, ending in ipairs { "", "os.exit(0)", "do local _ <close> = nc end" } do
      it(("sends what was published before the script ends with %q"):format(ending), function()
        local sub = assert(nc:subscribe "last.words")
        check("nc:subscribe 'open'; for i = 1, 5000 do nc:publish('last.words', i) end " .. ending)
        for i = 1, 5000 do
          assert(sub:recv(support.timeout).value == i)
        end
      end)
    end

    it("does not hide a deadlock once its subscriptions are closed", function()
      local source = PRELUDE .. "nc:subscribe('a'):close(); gmp.chan():recv()"
      assert.matches("deadlock", support.run(source, { args = { broker.url } }).stderr)
    end)

    it("reconnects, subscribes again, and sends what was published meanwhile", function()
      local sub = assert(nc:subscribe "again")
      broker:stop()
      await_state(nc, false)
      assert.is_true(nc:publish("again", "meanwhile"))
      assert.same({ nil, "timeout" }, { nc:request("again", "given up", "1ms") })
      broker:start()
      await_state(nc, true)
      nc:publish("again", "after")
      assert.same({ "meanwhile", "after" }, { sub:recv().value, sub:recv().value })
    end)

    it("stalls no sibling, and buffers only so much, while the server is frozen", function()
      local sub = assert(nc:subscribe "frozen")
      broker:signal "STOP"
      local _ <close> = gmp.defer(broker.signal, broker, "CONT")
      local sent, bulk = 0, ("x"):rep(1 << 16)
      local publisher = gmp.task(function()
        while true do
          assert(nc:publish("frozen.bulk", bulk))
          sent = sent + 1
        end
      end)
      repeat
        local before = sent
        gmp.sleep "50ms"
      until sent == before
      assert.is_true(sent < 1000)
      assert.same({ nil, "timeout" }, { nc:request("frozen", 1, "1ms") })
      assert.same({ nil, "timeout" }, { nats.connect(broker.url, { timeout = "20ms" }) })
      assert.same({ false, "timeout" }, { gmp.timeout("1ms", nc.subscribe, nc, "never") })
      assert.same({ false, "timeout" }, { gmp.timeout("1ms", nc.flush, nc) })
      sub:close()
      assert.is_true(is_running(publisher))
      publisher:cancel()
      assert_canceled(publisher)
      broker:signal "CONT"
      assert.is_true(nc:publish("frozen.bulk", bulk))
      assert.is_true(nc:flush())
    end)

    it("says so when it closes with messages that it could not send", function()
      local lost <close> = brokers.start ""
      local source = [[
        local nc = assert(gmp.nats.connect(arg[1]))
        gmp.signal.send(tonumber(arg[2]), "KILL")
        while nc:connected() do gmp.sleep "5ms" end
        nc:publish("a", 1)
        print(nc:close())]]
      local result = support.run(source, { args = { lost.url, lost.child.pid } })
      assert.equal("nil\ttimeout\n", result.stdout)
      assert.matches("closed with 1 messages that may not have been sent", result.stderr)
    end)

    it("takes URLs as people write them", function()
      local address = "127.0.0.1:" .. broker.port
      for _, url in ipairs {
        address,
        (" NATS://%s/\n"):format(address),
        ("%s, %s"):format(address, broker.url),
        { broker.url, address },
      } do
        assert.is_true(assert(nats.connect(url)):close())
      end
    end)

    it("fails when nothing listens", function()
      local gone <close> = brokers.start ""
      gone:stop()
      local connection, why = nats.connect(gone.url)
      assert.is_nil(connection)
      assert.matches("No server", why)
    end)

    it("names what is wrong with an argument", function()
      for _, subject in ipairs { "", "a b", "a\r\nPUB b 0\r\n", "a\0", "a..b", "a.", "*", "a.>" } do
        assert_raises("a subject or name m", nc.publish, nc, subject, 1)
      end
      assert_raises("only at its end", nc.subscribe, nc, "a.>.b")
      assert_raises("may not contain spaces", nc.subscribe, nc, "a", { group = "a b" })
      assert_raises("unknown option 'queue'", nc.subscribe, nc, "a", { queue = "a" })
      assert_raises(
        "'capacity' must be a positive integer",
        nc.subscribe,
        nc,
        "a",
        { capacity = 0 }
      )
      assert_raises("cannot send nil", nc.publish, nc, "a")
      assert_raises("gmp.nats.connection expected", nc.publish, "a", 1)
      assert_raises("no URL", nats.connect, " ")
      assert_raises("URL or list of URLs expected", nats.connect)
      assert_raises("nats:// or tls://", nats.connect, "ws://127.0.0.1:" .. broker.port)
      assert_raises("unknown option 'pass'", nats.connect, broker.url, { pass = "" })
      assert_raises("unknown option 'ca'", nats.connect, broker.url, { tls = { ca = "" } })
      assert_raises("'password' needs 'user'", nats.connect, broker.url, { password = "" })
    end)
  end)

  describe("credentials and TLS", function()
    -- For TLS the library parses all the system's roots, which is slow under a sanitizer.
    local function connect(url, options)
      options = require("pl.tablex").update({ timeout = support.timeout }, options or {})
      return nats.connect(url, options)
    end

    local function refusal(url, options)
      local connection, why = connect(url, options)
      assert.is_nil(connection)
      return why
    end

    it("passes on a user and password, and reports what that user may not do", function()
      local guarded <close> = brokers.start [[
        authorization { users = [{ user: ann, password: sesame, permissions: { publish: a } }] }]]
      local wrong = { user = "ann", password = "barley" }
      assert.matches("Authorization Violation", refusal(guarded.url, wrong))
      assert(nats.connect((guarded.url:gsub("//", "//ann:sesame@")))):close()
      local source = [[
        local warnings = gmp.chan(1)
        gmp.config { on_error = function(text) warnings:send(text) end }
        local nc = assert(gmp.nats.connect(arg[1], { user = "ann", password = "sesame" }))
        nc:publish("shut", 1)
        print(warnings:recv(10))]]
      local output = support.check(source, { args = { guarded.url } })
      assert.matches('Permissions Violation for Publish to "shut"', output)
    end)

    it("passes on a token", function()
      local guarded <close> = brokers.start "authorization { token: sesame }"
      assert.matches("Authorization Violation", refusal(guarded.url, { token = "barley" }))
      assert(nats.connect(guarded.url, { token = "sesame" })):close()
    end)

    -- The seed is the bytes 0 to 31, and guards nothing else.
    local nkey = "UAB2CB576PHBBPQ5ODORRZ2LYCMWPZGWGCN2KDK7DXOIMZASKUY3RLKK"
    local seed_text = "SUAAAAICAMCAKBQHBAEQUCYMBUHA6EARCIJRIFIWC4MBSGQ3DQOR4H776Y"

    it("gets in though its first signature begins with a zero byte", function()
      local seed <close> = support.temporary(seed_text)
      local listener <close> = assert(gmp.net.listen("tcp", "127.0.0.1:0"))
      local nonce = 208 -- With this seed, 209 gives such a signature.
      local _ <close> = gmp.task(gmp.net.serve, listener, function(conn)
        nonce = nonce + 1
        conn:write(('INFO {"nonce":"%d","max_payload":1024}\r\n'):format(nonce))
        local is_signed = conn:read("l"):find '"sig"'
        while conn:read_until "PING\r\n" do
          conn:write(is_signed and "PONG\r\n" or "-ERR 'Authorization Violation'\r\n")
        end
      end)
      local url = "nats://" .. listener:addr()
      assert.is_true(assert(connect(url, { nkey = nkey, seed = seed.path })):close())
    end)

    it("signs with an NKey, whose seed is in a file", function()
      local seed <close> = support.temporary(seed_text)
      local guarded <close> =
        brokers.start(("authorization { users = [{ nkey: %s }] }"):format(nkey))
      assert.matches("Authorization Violation", refusal(guarded.url))
      assert(nats.connect(guarded.url, { nkey = nkey, seed = seed.path })):close()
      assert.matches("no%-such%.creds", refusal(guarded.url, { credentials = "no-such.creds" }))
    end)

    it("verifies the server's chain and name, and shows a client's certificate", function()
      local ca, client = certificates.get("ca").cert, certificates.get "client"
      local function start(name)
        local own = certificates.get(name)
        local config = "tls { cert_file: %q, key_file: %q, ca_file: %q, verify: true, timeout: 20 }"
        return brokers.start(config:format(own.cert, own.key, ca))
      end
      local secure <close> = start "server"
      local tls = { cafile = ca, cert = client.cert, key = client.key }
      local connection <close> = assert(connect(secure.url, { tls = tls }))
      local sub = assert(connection:subscribe "secret")
      connection:publish("secret", 42)
      assert.equal(42, sub:recv().value)
      assert.matches("SSL", refusal(secure.url, { tls = client }))
      refusal(secure.url, { tls = { cafile = ca } })

      local misnamed <close> = start "other"
      assert.matches("mismatch", refusal(misnamed.url, { tls = tls }))
      tls.host = "other.test"
      assert(connect(misnamed.url, { tls = tls })):close()
    end)

    it("trusts cafile alone, and the system's roots without it", function()
      local own = certificates.get "server"
      local secure <close> = brokers.start(brokers.TLS:format(own.cert, own.key))
      local source = [[
        for _, tls in ipairs { true, { cafile = arg[2] }, { cafile = arg[3] } } do
          local nc, why = gmp.nats.connect(arg[1], { tls = tls })
          print(nc and "trusted" or why:match "unable to get local issuer")
        end]]
      local ca = certificates.get("ca").cert
      local args = { secure.url, certificates.get("stranger").cert, ca }
      local output = support.check(source, { args = args, env = { SSL_CERT_FILE = ca } })
      assert.equal("trusted\nunable to get local issuer\ntrusted\n", output)
    end)

    for _, case in ipairs { { "during", "tls" }, { "during", "nats" }, { "after", "tls" } } do
      local moment, scheme = table.unpack(case)
      it(
        ("outlasts a server that freezes %s the handshake, by %s://"):format(moment, scheme),
        function()
          local own = certificates.get "server"
          local result = support.execute(
            { support.lua, "spec/programs/nats_frozen_handshake.lua", moment, scheme },
            { args = { own.cert, own.key }, env = { SSL_CERT_FILE = certificates.get("ca").cert } }
          )
          assert.equal("back\n", support.succeeded(result))
        end
      )
    end

    it("leaves OpenSSL usable at exit, when the library's threads may be inside it", function()
      local source = [[
        require("exit_handler").check_openssl()
        assert(gmp.nats.connect(arg[1]))
        os.exit(0)]]
      assert.equal("usable\n", support.check(source, { args = { broker.url } }))
    end)

    it("never falls back to plain text for a tls:// URL", function()
      assert.matches("[Ss]ecure", refusal((broker.url:gsub("^nats", "tls"))))
    end)
  end)
end)
