-- gmp.socket.install cannot be undone, so each case is a process of its own.
local certificates = require "spec.support.certificates"
local support = require "spec.support"

local prelude = [[
local socket = require "socket"
gmp.socket.install()
local function pair()
  local server = assert(socket.bind("127.0.0.1", 0))
  local near = assert(socket.connect(server:getsockname(), select(2, server:getsockname()) + 0))
  local far = assert(server:accept())
  server:close()
  return near, far
end
local function begin(...)
  local task = gmp.task(...)
  gmp.yield()
  return task
end
local function same(expected, ...)
  for i = 1, math.max(3, select("#", ...)) do
    local got = select(i, ...)
    if got ~= expected[i] then
      error(("result %d is %s, not %s"):format(i, got, expected[i]), 2)
    end
  end
end
]]
prelude = prelude:gsub("\n", " ")

local function check(source, ...)
  return support.check(prelude .. source, { args = { ... } })
end

describe("LuaSocket, once installed,", function()
  it("blocks only the goroutine in accept, connect, receive, send and sleep", function()
    check [[
      local server = assert(socket.bind("localhost", 0))
      local host, port = server:getsockname()
      local accepting = begin(server.accept, server)
      local near = assert(socket.tcp())
      same({ 1 }, near:connect("localhost", port))
      assert(near:getpeername() == host)
      local far = accepting:wait()
      local data = require("spec.support.sockets").noise(8 << 20)
      local sending = begin(near.send, near, "skip" .. data .. "skip", 5, -5)
      assert(far:receive(#data) == data)
      same({ #data + 4 }, sending:wait())
      local sleeping = begin(socket.sleep, 30)
      sleeping:close()
      same({ nil, "connection refused" }, socket.connect(host, server:close() and port))
    ]]
  end)

  it("gives partial results at a timeout and at a close, and takes a prefix", function()
    check [[
      local near, far = pair()
      far:settimeout(0.01)
      near:send "ha"
      same({ nil, "timeout", "ha" }, far:receive())
      same({ nil, "timeout", "ha" }, far:receive(5, "ha"))
      far:settimeout(nil)
      local function arriving(pattern, prefix, ...)
        local task = begin(far.receive, far, pattern, prefix)
        for _, piece in ipairs { ... } do
          if piece == "" then near:close() else near:send(piece) end
          gmp.sleep(0.001)
        end
        return task:wait()
      end
      same({ "half" }, arriving("*l", "ha", "l", "f\r", "\n"))
      same({ "abcde" }, arriving(5, "ab", "c", "def"))
      same({ ">fgh" }, arriving("*a", ">", "gh", ""))
      same({ nil, "closed", ">" }, far:receive("*a", ">"))
      near, far = pair()
      same({ nil, "closed", "ab" }, arriving(5, nil, "ab", ""))
      near, far = pair()
      same({ nil, "closed", ">" }, arriving("*a", ">", ""))
    ]]
  end)

  it("says how far a send got when it times out", function()
    check [[
      local near, far = pair()
      near:settimeout(0.01)
      local done, reason, last = near:send(("x"):rep(1024):rep(32 << 10))
      assert(not done and reason == "timeout")
      near:close()
      assert(#far:receive "*a" == last)
    ]]
  end)

  it("keeps both kinds of timeout, and never waits with zero", function()
    check [[
      local near, far = pair()
      same({ -1, -1 }, far:gettimeout())
      far:settimeout(30)
      far:settimeout(0.02, "t")
      same({ 30, 0.02 }, far:gettimeout())
      local trickle = gmp.task(function() while near:send "x" do gmp.sleep(0.001) end end)
      local started = gmp.now()
      assert(select(2, far:receive()) == "timeout" and gmp.now() - started >= 0.02)
      trickle:close()
      far:settimeout(0)
      local ran = false
      gmp.go(function() ran = true end)
      assert(select(2, far:receive()) == "timeout" and not ran)
      assert(not pcall(far.settimeout, far, 1, "x") and far:gettimeout() == 0)
      local server = socket.bind("127.0.0.1", 0)
      server:settimeout(0.001)
      same({ nil, "timeout" }, server:accept())
    ]]
  end)

  it("bounds the whole call by a plain timeout, unless there is a total one too", function()
    check [[
      local near, far = pair()
      local trickle <close> = gmp.task(function() while near:send "x" do gmp.sleep(0.001) end end)
      far:settimeout(0.05)
      assert(select(2, far:receive()) == "timeout")
      assert(select(2, far:receive(1 << 30)) == "timeout")
      local silent, far = pair()
      far:settimeout(0.005)
      far:settimeout(60, "t")
      same({ nil, "timeout", "" }, far:receive())
    ]]
  end)

  it("lets siblings run in every loop that polls with a timeout of zero", function()
    check [[
      local function poll(socket, method, ...)
        socket:settimeout(0)
        while true do
          local result, reason = socket[method](socket, ...)
          if reason ~= "timeout" then return assert(result, reason) end
        end
      end
      local server, client = assert(socket.bind("127.0.0.1", 0)), socket.tcp()
      gmp.go(client.connect, client, "127.0.0.1", (select(2, server:getsockname())))
      local peer = poll(server, "accept")
      local line = require("spec.support.sockets").noise(4 << 20):gsub("%c", "x")
      gmp.go(function() assert(client:send(client:receive() .. "\n")) end)
      peer:settimeout(0)
      local message, done, reason, last = line .. "\n", nil, nil, 0
      repeat done, reason, last = peer:send(message, last + 1) until reason ~= "timeout"
      local echo, part
      repeat echo, reason, part = peer:receive("*l", part) until reason ~= "timeout"
      assert(done == #message and echo == line)

      gmp.go(client.send, client, "!")
      repeat until socket.select({ peer }, nil, 0)[1]

      local udp = socket.udp()
      assert(udp:setsockname("127.0.0.1", 0))
      gmp.go(udp.sendto, udp, "ping", "127.0.0.1", (select(2, udp:getsockname())))
      assert(poll(udp, "receive") == "ping")
    ]]
  end)

  it("copies no prefix in a poll that finds nothing", function()
    check [[
      local near, far = pair()
      local prefix = ("x"):rep(1 << 20)
      far:settimeout(0)
      collectgarbage "stop"
      local before = collectgarbage "count"
      for _ = 1, 20 do
        same({ nil, "timeout", prefix }, far:receive("*l", prefix))
        same({ nil, "timeout", prefix }, far:receive(2 << 20, prefix))
      end
      assert(collectgarbage "count" - before < 1024)
      same({ "12" }, far:receive(1, 12))
      assert(not pcall(far.receive, far, "*l", {}) and not pcall(far.receive, far, -1, "x"))
    ]]
  end)

  it("refuses a client's send after a request was canceled in select, until a receive", function()
    check [[
      local function ask(client)
        assert(client:send "request\n")
        socket.select { client }
      end
      local near, far = pair()
      assert(near:send "outside the scope\n" and not gmp.timeout(0.001, socket.select, { near }))
      assert(near:send "allowed\n" and far:receive() and far:receive())
      begin(ask, near):close()
      same({ nil, "the reply to a canceled request is unread", 0 }, near:send "next\n")
      assert(far:receive() == "request")
      begin(ask, far):close()
      assert(far:send "an accepted socket goes on\n")
      assert(near:receive() and near:send "next\n")
    ]]
  end)

  it("drops no line when many short timeouts hit a reading loop", function()
    local argv = { support.lua, "spec/programs/luasocket_timeouts.lua", support.seed }
    support.succeeded(support.execute(argv))
  end)

  it("selects", function()
    check [[
      local near, far = pair()
      local other_near, other_far = pair()
      local wrapper = { getfd = function() return other_far:getfd() end }
      local readable, writable, reason = socket.select({ far, wrapper }, nil, 0.005)
      assert(#readable == 0 and #writable == 0 and reason == "timeout")
      assert(select(3, socket.select(nil, nil, 0.001)) == "timeout")
      for sender, expected in pairs { [near] = far, [other_near] = wrapper } do
        local selecting = begin(socket.select, { far, wrapper })
        sender:send "a\nb\n"
        readable, writable, reason = selecting:wait()
        assert(#readable == 1 and readable[1] == expected and readable[expected] and not reason)
        assert((expected == far and far or other_far):receive(4))
      end
      near:send "a\nb\n"
      far:receive()
      readable, writable = socket.select({ far }, { near })
      assert(readable[far] and writable[near] and far:receive() == "b")
      assert(not gmp.timeout(0.001, socket.select, { far, other_far }))
      near:send "still open\n"
      assert(far:receive() == "still open" and gmp.stats().goroutines == 1)
    ]]
  end)

  it("closes a socket whose call is canceled, so that nobody reads a stale reply", function()
    check [[
      local near, far = pair()
      near:send "request\n"
      same({ false, "timeout" }, gmp.timeout(0.005, near.receive, near))
      far:send "stale\n"
      same({ nil, "closed", "" }, near:receive())
      assert(far:receive() == "request" and select(2, far:receive()) == "closed")
      near, far = pair()
      far:send "arrived, but too late\n"
      assert(not gmp.timeout(0, near.receive, near) and near:getfd() < 0)
      near, far = pair()
      assert(not pcall(near.receive, near, "*x") and near:getfd() >= 0)
      local server = socket.bind("127.0.0.1", 0)
      assert(not gmp.timeout(0.001, server.accept, server) and server:getfd() >= 0)
    ]]
  end)

  it("wakes a waiter when a sibling closes, and closes what nobody holds", function()
    check [[
      local near, far = pair()
      local reading = begin(near.receive, near)
      near:close()
      same({ nil, "closed", "" }, reading:wait())
      near, far = pair()
      near:settimeout(0.001)
      near:receive()
      near, reading = nil, nil
      collectgarbage()
      same({ nil, "closed", "" }, far:receive())
    ]]
  end)

  it("keeps each send whole when goroutines share a socket", function()
    check [[
      local near, far = pair()
      local messages = {}
      for i = 1, 3 do messages[i] = tostring(i):rep(1024):rep(4 << 10) end
      for i = 1, 3 do gmp.go(near.send, near, messages[i]) end
      for i = 1, 3 do assert(far:receive(4 << 20) == messages[i]) end
    ]]
  end)

  it("covers UDP and unix sockets", function()
    check [[
      local listener, sender = socket.udp(), socket.udp()
      assert(listener:setsockname("127.0.0.1", 0))
      local receiving = begin(listener.receivefrom, listener)
      assert(sender:setpeername("127.0.0.1", (select(2, listener:getsockname()))))
      same({ 4 }, sender:send "ping")
      same({ "ping", "127.0.0.1", select(2, sender:getsockname()) + 0 }, receiving:wait())
      listener:settimeout(0.001)
      same({ nil, "timeout" }, listener:receive())

      local unix, folder = require "socket.unix", gmp.fs.tempdir()
      local _ <close> = gmp.defer(gmp.fs.remove, folder, { recursive = true })
      local server, clients = unix.stream(), gmp.group()
      assert(server:bind(folder .. "/s") and server:listen(1))
      for _ = 1, 5 do -- More than the queue holds.
        clients:go(function()
          local client = unix.stream()
          assert(client:connect(folder .. "/s"))
          assert(client:receive() == "hello")
        end)
      end
      for _ = 1, 5 do server:accept():send "hello\n" end
      clients:wait()
    ]]
  end)

  it("resolves names off the heap, and tries each address", function()
    local script <close> = support.temporary("local gmp = require 'gmp'; " .. prelude .. [[
      local server = assert(socket.bind("127.0.0.1", 0))
      local port = select(2, server:getsockname())
      local slow = begin(socket.connect, "slow.test", port)
      assert(not gmp.timeout(0.001, socket.dns.getaddrinfo, "slow.test"))
      for _, name in ipairs { "pair.test", "dual.test" } do
        local client = assert(socket.connect(name, port))
        same({ "127.0.0.1", port + 0, "inet" }, client:getpeername())
        assert(server:accept():send "hi\n" and client:receive() == "hi")
      end
      same({ nil, "host or service not provided, or not known" }, socket.connect("no.test", port))
      release_slow_lookups()
      assert(slow:wait())
    ]])
    support.succeeded(support.host("resolver", { args = { script.path } }))
  end)
end)

describe("gmp.socket.install", function()
  it("changes no answer of socket.dns, and heaps may ask at once", function()
    support.check [[
      local function ask()
        local dns = require("socket").dns
        return require("pl.pretty").write {
          { dns.toip "localhost" }, { dns.tohostname "127.0.0.1" }, { dns.getaddrinfo "127.0.0.1" },
          { dns.getnameinfo("127.0.0.1", "80") },
        }
      end
      local expected = ask()
      for _ = 1, 2 do
        local group = gmp.group()
        for _ = 1, 3 do
          group:spawn(function() for _ = 1, 20 do assert(ask() == expected) end end)
        end
        group:wait()
        gmp.socket.install()
      end
    ]]
  end)

  it("applies in every heap, to what was loaded or taken before it", function()
    local script <close> = support.temporary [[
      local socket = require "socket"
      local gmp = require "gmp"
      local function lets_siblings_run(sleep)
        local ran = false
        gmp.go(function() ran = true end)
        sleep(0.001)
        return ran
      end
      local sleep, unix = socket.sleep, require("socket.unix").dgram()
      unix:settimeout(0.001)
      local ready, go_on, group = gmp.chan(), gmp.chan(), gmp.group()
      group:spawn(function()
        local own_sleep = require("socket").sleep
        assert(not lets_siblings_run(own_sleep))
        ready:send(true)
        go_on:recv()
        assert(lets_siblings_run(own_sleep))
      end)
      ready:recv()
      assert(not lets_siblings_run(sleep))
      gmp.offload(function() gmp.socket.install() end)
      go_on:close()
      group:wait()
      assert(lets_siblings_run(sleep))
      assert(gmp.offload(function() return lets_siblings_run(require("socket").sleep) end))
      assert(select(2, unix:receive()) == "timeout")
    ]]
    support.succeeded(support.execute { support.lua, script.path })
  end)
end)

describe("unchanged libraries", function()
  local count = support.sanitizer and 100 or 200

  -- The server is in the same heap, and answers nobody until all have asked.
  local crowd = [[
    local count, cert, key = tonumber((...)), select(2, ...)
    local server, arrived = assert(socket.bind("127.0.0.1", 0, count)), gmp.waitgroup()
    local context = cert and assert(require("ssl").newcontext {
      mode = "server", protocol = "any", certificate = cert, key = key })
    arrived:add(count)
    local function answer(peer)
      if context then
        peer = assert(require("ssl").wrap(peer, context))
        assert(peer:dohandshake())
      end
      local body = assert(peer:receive()):match "/(%d+)" :rep(3000)
      repeat until assert(peer:receive()) == ""
      arrived:done()
      arrived:wait()
      assert(peer:send("HTTP/1.1 200 OK\r\n\r\n" .. body))
      peer:close()
    end
    gmp.go(function() while true do gmp.go(answer, assert(server:accept())) end end)
    local library, clients = require(cert and "ssl.https" or "socket.http"), gmp.group()
    local url = (cert and "https" or "http") .. "://localhost:" .. select(2, server:getsockname())
    for i = 1, count do
      clients:go(function()
        local body, code = library.request(url .. "/" .. i)
        assert(code == 200 and body == tostring(i):rep(3000), code)
      end)
    end
    clients:wait()
  ]]

  it("run hundreds of socket.http requests at a time in one heap", function()
    check(crowd, count)
  end)

  it("run hundreds of ssl.https requests at a time in one heap", function()
    local server = certificates.get "server"
    check(crowd, count, server.cert, server.key)
  end)

  it("keep LuaSec's timeouts, and close it without waiting when canceled", function()
    local server = certificates.get "server"
    local source = [[
      local ssl = require "ssl"
      local options = { mode = "server", protocol = "any", certificate = arg[1], key = arg[2] }
      local function wrapped()
        local near, far = pair()
        return ssl.wrap(near, { mode = "client", protocol = "any" }), ssl.wrap(far, options)
      end
      local near, far = wrapped()
      near:settimeout(0.005)
      same({ false, "wantread" }, near:dohandshake())
      near:settimeout(nil)
      local shaking = begin(near.dohandshake, near)
      assert(far:dohandshake() and shaking:wait())
      far:settimeout(0.02)
      near:send "ha"
      same({ nil, "wantread", "ha" }, far:receive())
      local flood = ("x"):rep(1024):rep(32 << 10)
      assert(not gmp.timeout(0.05, near.send, near, flood) and near:getfd() < 0)
      near, far = wrapped()
      shaking = begin(near.dohandshake, near)
      assert(far:dohandshake() and shaking:wait())
      assert(far:send "hello\n" and near:receive())
      begin(function() near:send "request\n"; socket.select { near } end):close()
      assert(select(2, near:send "next\n"):find "unread")
      near, far = wrapped()
      assert(not gmp.timeout(0.001, near.dohandshake, near))
      same({ false, "closed" }, near:dohandshake())
    ]]
    check(source, server.cert, server.key)
  end)

  it("run hundreds of lua-redis clients at a time against a real server", function()
    local source = [[
      -- Debian has lua-redis only in the folders of older versions of Lua.
      package.path = package.path .. ";/usr/share/lua/5.3/?.lua"
      local redis, count = require "redis", tonumber((...))
      local port = require("spec.support.sockets").vacant():match "%d+$"
      local folder = gmp.fs.tempdir()
      local _ <close> = gmp.defer(gmp.fs.remove, folder, { recursive = true })
      local server <close> = assert(gmp.process.start(
        { "redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "" }, { cwd = folder }))
      repeat until assert(server.stdout:read()):find "Ready to accept"

      local clients, control = gmp.group(), redis.connect("127.0.0.1", port)
      for i = 1, count do
        clients:go(function()
          local client = redis.connect("127.0.0.1", port)
          client:incr "arrived"
          assert(client:blpop("queue" .. i, 0)[2] == "job" .. i)
          client:set("key" .. i, tostring(i):rep(5000))
          assert(client:get("key" .. i) == tostring(i):rep(5000))
        end)
      end
      repeat until tonumber(control:get "arrived") == count
      for i = count, 1, -1 do control:rpush("queue" .. i, "job" .. i) end
      clients:wait()

      assert(not gmp.timeout(0.005, control.blpop, control, "empty", 0))
      assert(select(2, pcall(control.ping, control)):find "closed")
    ]]
    check(source, count)
  end)
end)
