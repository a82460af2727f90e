local certificates = require "spec.support.certificates"
local gmp = require "gmp"
local http = require "gmp.http"
local serving = require "spec.support.serving"
local support = require "spec.support"
local tls = require "gmp.tls"
local upgrade = require "gmp.http.upgrade"

local ends, read_reply, request = serving.ends, serving.reply, serving.request

--- Says "began" on `news`, waits for `go_on`, and says "ended" however that ends.
local function wait(each, news, go_on)
  if each.path == "/quick" then
    return 200, "quick"
  end
  local function block()
    local _ <close> = gmp.defer(news.send, news, "ended")
    news:send "began"
    return each.path == "/body" and each:body() or go_on:recv()
  end
  if each.path == "/events" then
    return http.events(block)
  end
  return 200, block()
end

--- Runs `test(server, news, go_on)` in one heap, and then on a pool.
local function in_both(options, test)
  local pool <close> = gmp.pool { size = 2 }
  for _, with_pool in ipairs { false, true } do
    local news, go_on = gmp.chan(10), gmp.chan()
    options.args, options.pool = { news, go_on }, with_pool and pool or nil
    local server <close> = serving.start(wait, options)
    assert.is_true(gmp.timeout(support.timeout, test, server, news, go_on))
  end
end

--- Returns once a handler that is blocked has a watcher, which takes two looks of the supervisor.
local function until_watched()
  while not gmp.dump():find "'read_into'\n[^\n]*session%.lua:%d+: in function <" do
    gmp.sleep(0.01)
  end
end

describe("a client that goes away", function()
  it("cancels its handler, whatever that waits for", function()
    in_both({}, function(server, news)
      for _, text in ipairs {
        request "GET /",
        request "GET /events",
        request "GET /quick" .. request "GET /" .. request "GET /quick",
        request("POST /", nil, "unread"),
        request("POST /body", { "Content-Length: 9" }) .. "part",
      } do
        local conn = server:dial(text)
        assert.equal("began", news:recv())
        conn:close()
        assert.equal("ended", news:recv())
      end
    end)
  end)

  it("does so over TLS too", function()
    in_both({ tls = certificates.get "server" }, function(server, news)
      local conn = assert(tls.client(server:dial(), certificates.trusting()))
      conn:write(request "GET /")
      assert.equal("began", news:recv())
      conn:close()
      assert.equal("ended", news:recv())
    end)
  end)

  it("cancels nobody else's", function()
    in_both({}, function(server, news, go_on)
      local leaver, stayer = server:dial(request "GET /"), server:dial(request "GET /")
      assert.same({ "began", "began" }, { news:recv(), (news:recv()) })
      leaver:close()
      assert.equal("ended", news:recv())
      go_on:send "still here"
      assert.equal("still here", read_reply(stayer).body)
    end)
  end)

  it("is watched for without losing what it sends meanwhile", function()
    local go_on = gmp.chan()
    local server <close> = serving.start(function(each)
      return 200, go_on:recv() .. #each:body()
    end)
    local text = request("POST /", nil, ("a"):rep(200000))
    local conn = server:dial(text:sub(1, 100))
    until_watched()
    local _ <close> = gmp.task(conn.write, conn, text:sub(101), request("POST /", nil, "abc"))
    for _, body in ipairs { "200000", "3" } do
      gmp.yield()
      go_on:send "got "
      assert.equal("got " .. body, read_reply(conn).body)
    end
  end)

  it("still gets a prompt answer if it has only ended its writing half", function()
    local server <close> = serving.start(serving.echo)
    local conn = server:dial(request "GET /a" .. request("POST /b", nil, "c"))
    conn:shutdown()
    assert.same({ "GET /a ", "POST /b c" }, { read_reply(conn).body, read_reply(conn).body })
    assert.is_true(ends(conn))
  end)
end)

describe("closing the listener", function()
  it("ends idle connections, and lets requests finish", function()
    in_both({}, function(server, news, go_on)
      local unused, idle = server:dial(), server:dial(request "GET /quick")
      local begun = server:dial(request "GET /quick" .. "GET /quick HTTP/1.1\r\n")
      local busy = server:dial(request "GET /")
      assert.same({ "quick", "quick" }, { read_reply(idle).body, read_reply(begun).body })
      assert.equal("began", news:recv())
      server.listener:close()
      assert.is_true(ends(unused) and ends(idle))
      assert.same({ nil, "timeout" }, { server.task:done():recv(0) })
      begun:write "Host: test\r\n\r\n"
      go_on:send "done"
      for conn, body in pairs { [busy] = "done", [begun] = "quick" } do
        assert.equal(body, read_reply(conn).body)
        assert.is_true(ends(conn))
      end
      assert.is_true(server.task:wait())
    end)
  end)

  it("makes each reply say that it is the last, and tells a stream", function()
    local began, go_on = gmp.chan(), gmp.chan()
    local server <close> = serving.start(function(each)
      began:send(true)
      return 200,
        each.path == "/" and go_on:recv() or function(write)
          write(select(2, each:draining():recv()))
        end
    end)
    local busy, stream = server:dial(request "GET /"), server:dial(request "GET /stream")
    assert.is_true(began:recv() and began:recv())
    server.listener:close()
    assert.equal("closed", read_reply(stream).body)
    assert.is_true(ends(stream))
    go_on:send "done"
    assert.equal("close", read_reply(busy).headers.connection)
  end)

  it("cancels the handlers that outlast `drain`", function()
    in_both({ drain = "20ms" }, function(server, news)
      local conn = server:dial(request "GET /")
      assert.equal("began", news:recv())
      server.listener:close()
      assert.is_true(server.task:wait())
      assert.equal("ended", news:recv())
      assert.is_true(ends(conn))
    end)
  end)

  it("leaves no goroutine behind, and neither does canceling the server", function()
    support.check [[
      local serving = require "spec.support.serving"
      for _, ending in ipairs { "close", "cancel" } do
        gmp.test(function()
          local listener <close> = gmp.net.listen("tcp", "127.0.0.1:0")
          local server = gmp.task(require("gmp.http").serve, listener, serving.echo)
          local conn <close> = gmp.net.dial("tcp", listener:addr())
          conn:write(serving.request "GET /")
          assert(serving.reply(conn).status == 200)
          if ending == "close" then listener:close() else server:cancel() end
          server:done():recv()
          assert(serving.ends(conn))
        end)
      end]]
  end)

  it("is not needed before the state closes", function()
    support.check [[
      local serving = require "spec.support.serving"
      for _, pool in ipairs { false, gmp.pool() } do
        local began = gmp.chan()
        local function stay() began:send(true) gmp.sleep "1h" end
        local server = serving.start(stay, { pool = pool or nil })
        server:dial "GET / HT"
        server:dial(serving.request "GET /")
        began:recv()
      end]]
  end)
end)

describe("a request that is taken over", function()
  local HEADERS = { Upgrade = "echo", Connection = "Upgrade" }

  it("gives its connection with no byte lost, and with no deadline or watcher", function()
    local go_on, last = gmp.chan(), gmp.chan(1)
    local server <close> = serving.start(function(each)
      go_on:recv()
      local conn, input = upgrade.accept(each, HEADERS)
      local function close(_, err)
        last:send(err == nil and conn:write " bye")
      end
      upgrade.set_successor(each, setmetatable({}, { __close = close }))
      local rest = conn:read "a"
      gmp.sleep(0.1)
      conn:write(input, rest)
    end, { idle_timeout = 0.01 })
    local conn = server:dial(request("GET /", { "Upgrade: echo", "Connection: Upgrade" }) .. "a")
    until_watched()
    conn:write "b"
    go_on:send(true)
    local reply = read_reply(conn)
    assert.same({ 101, "Upgrade" }, { reply.status, reply.headers.connection })
    server.listener:close()
    gmp.sleep(0.1)
    conn:write "c"
    conn:shutdown()
    assert.equal("abc bye", conn:read "a")
    assert.is_true(last:recv())
  end)

  it("can be refused, and then the handler's results are ignored", function()
    local server <close> = serving.start(function(each)
      assert(upgrade.refuse(each, 403, "no"))
      assert.is_nil((upgrade.accept(each, HEADERS)))
      return 200, "ignored"
    end)
    local conn = server:dial(request "GET /")
    assert.equal("no", read_reply(conn).body)
    assert.is_true(ends(conn))
  end)
end)
