-- gmp.socket.install cannot be undone, so each case is a process of its own.
local certificates = require "spec.support.certificates"
local support = require "spec.support"

local prelude = "local socket, tools = require 'socket', require 'spec.support.luasocket'; "
  .. "local pair, begin, same = tools.pair, tools.begin, tools.same; "

local function check(source)
  return support.check(prelude .. source)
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
    support.program "luasocket_partial"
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
    support.program "luasocket_polling"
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
    support.program "luasocket_timeouts"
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
    support.program "luasocket_udp_unix"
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
    support.program "luasocket_install"
  end)
end)

describe("unchanged libraries", function()
  local count = support.sanitizer and 100 or 200

  it("run hundreds of socket.http requests at a time in one heap", function()
    support.program("luasocket_http", { args = { count } })
  end)

  it("run hundreds of ssl.https requests at a time in one heap #posix", function()
    local server = certificates.get "server"
    support.program("luasocket_http", { args = { count, server.cert, server.key } })
  end)

  it("keep LuaSec's timeouts, and close it without waiting when canceled #posix", function()
    local server = certificates.get "server"
    support.program("luasocket_luasec", { args = { server.cert, server.key } })
  end)

  it("run hundreds of lua-redis clients at a time against a real server #posix", function()
    support.program("luasocket_redis", { args = { count } })
  end)
end)
