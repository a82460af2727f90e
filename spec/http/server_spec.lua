local certificates = require "spec.support.certificates"
local gmp = require "gmp"
local http = require "gmp.http"
local net = require "gmp.net"
local serving = require "spec.support.serving"
local sockets = require "spec.support.sockets"
local support = require "spec.support"
local tls = require "gmp.tls"

local echo, ends, read_reply, request = serving.echo, serving.ends, serving.reply, serving.request
local CHUNKED = { "Transfer-Encoding: chunked" }

--- The reply of a server whose handler returns these.
local function answer(line, ...)
  local results = table.pack(...)
  local server <close> = serving.start(function()
    return table.unpack(results, 1, results.n)
  end)
  return server:ask(line)
end

--- What `look` finds in the request that `text` makes.
local function seen(text, look)
  local found
  local server <close> = serving.start(function(each)
    found = table.pack(look(each))
    return 204
  end)
  assert.equal(204, server:send(text).status)
  return table.unpack(found, 1, found.n)
end

describe("http.serve", function()
  it("lets a name with capitals replace the same in lower case, but for cookies", function()
    local reply = answer("GET /", 200, "", {
      ["content-type"] = "text/old",
      ["Content-Type"] = "text/new",
      ["x-same-size1"] = "kept",
      ["x-gone"] = "old",
      ["X-Gone"] = false,
      ["set-cookie"] = "a=1",
      ["Set-Cookie"] = "b=2",
    })
    assert.same(
      { "text/new", "kept" },
      { reply.headers["content-type"], reply.headers["x-same-size1"] }
    )
    assert.is_nil(reply.head:find "old")
    assert.is_truthy(reply.head:find "a=1" and reply.head:find "b=2")
  end)

  it("never gives what `read` has left for the body, and lets `read` follow `body`", function()
    local text = request("POST /", { "Content-Length: 3" }) .. "a=1"
    local _, problem = seen(text, function(each)
      each:read()
      return pcall(each.body, each)
    end)
    assert.matches("no longer whole", problem)
    local results = table.pack(seen(text, function(each)
      return each:body(), each:read(), each:read(), each:body()
    end))
    assert.same({ "a=1", "a=1", nil, "a=1", n = 4 }, results)
  end)

  it("says how to call a request's methods, and does not mind their being replaced", function()
    local form = { "Content-Length: 3", "Content-Type: application/x-www-form-urlencoded" }
    local value = seen(request("POST /", form) .. "a=1", function(each)
      for _, name in ipairs { "body", "read", "form", "cookies", "draining" } do
        assert.matches("write request:" .. name .. "()", select(2, pcall(each[name])), 1, true)
      end
      each.body = each:body()
      return each:form().a
    end)
    assert.equal("1", value)
  end)

  it("answers with a status, a body, its length, a type and the date", function()
    local before = os.time()
    local reply = answer("GET /", 201, "made")
    assert.matches("^HTTP/1%.1 201 Created\r\n", reply.head)
    assert.equal("made", reply.body)
    assert.equal("text/plain; charset=utf-8", reply.headers["content-type"])
    local dates = {}
    for time = before, os.time() do
      dates[os.date("!%a, %d %b %Y %H:%M:%S GMT", time)] = true
    end
    assert.is_true(dates[reply.headers.date])
    assert.equal(599, answer("GET /", 599).status)
  end)

  it("takes a string, a buffer or nil for a body, short or long", function()
    for _, size in ipairs { 0, 1, 16383, 16384, 3 << 20 } do
      local text = sockets.noise(size)
      local buffer = gmp.buffer(size)
      buffer:put(1, text)
      assert.is_true(answer("GET /", 200, text).body == text)
      assert.is_true(answer("GET /", 200, buffer).body == text)
    end
    assert.equal("0", answer("GET /", 200).headers["content-length"])
  end)

  it("sends headers in any case, lists as several lines, and frozen tables", function()
    local headers =
      { ["content-TYPE"] = "a", ["Set-Cookie"] = { "a=1", "b=2" }, N = 7, Date = false }
    for _, given in ipairs { headers, gmp.freeze(headers) } do
      assert.same(
        { ["content-type"] = "a", ["set-cookie"] = "a=1\nb=2", n = "7", ["content-length"] = "1" },
        answer("GET /", 200, "x", given).headers
      )
    end
  end)

  it("sends no body or length with 204 and 304, and a length alone for HEAD", function()
    local server <close> = serving.start(function(each)
      return tonumber(each.query.status), each.query.stream and error or "12345"
    end)
    local conn = server:dial(
      request "GET /?status=204"
        .. request "GET /?status=304"
        .. request "HEAD /?status=200"
        .. request "HEAD /?status=200&stream"
        .. request "GET /?status=200"
    )
    assert.is_nil(read_reply(conn).headers["content-length"])
    assert.is_nil(read_reply(conn).headers["content-length"])
    assert.equal("5", read_reply(conn, true).headers["content-length"])
    assert.equal(200, read_reply(conn, true).status)
    assert.equal("12345", read_reply(conn).body)
  end)

  it("keeps a connection alive until either side says close", function()
    local server <close> = serving.start(function(each)
      return 200, each.peer, { Connection = each.query.connection }
    end)
    for _, last in ipairs {
      request("GET /", { "Connection: Close" }),
      request "GET /?connection=close",
    } do
      local conn = server:dial()
      for _ = 1, 3 do
        conn:write(request "GET /")
        assert.equal(conn:addr(), read_reply(conn).body)
      end
      conn:write(last, request "GET /")
      assert.equal("close", read_reply(conn).headers.connection)
      assert.is_true(ends(conn))
    end
  end)

  it("keeps an HTTP/1.0 connection only if asked, and ends a stream there by closing", function()
    local server <close> = serving.start(function(each)
      return 200,
        each.path == "/" and each.version or function(write)
          write "streamed"
        end
    end)
    local conn = server:dial "GET / HTTP/1.0\r\n\r\n"
    assert.equal("1.0", read_reply(conn).body)
    assert.is_true(ends(conn))
    conn = server:dial "GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n"
    assert.equal("keep-alive", read_reply(conn).headers.connection)
    conn:write "GET /stream HTTP/1.0\r\nConnection: keep-alive\r\n\r\n"
    local reply = read_reply(conn)
    assert.same({ "streamed", "close" }, { reply.body, reply.headers.connection })
  end)

  it("answers a long pipeline in order, whichever handlers block, stream or skip a body", function()
    local server <close> = serving.start(function(each)
      local number = tonumber(each.query.n)
      if number % 7 == 0 then
        gmp.yield()
      end
      local body = number
        .. (number % 3 == 0 and each:body() or "")
        .. (" "):rep(number % 11 * 2000)
      return 200, number % 5 ~= 0 and body or function(write)
        write(body)
      end
    end)
    local conn, requests = server:dial(), {}
    for i = 1, 600 do
      requests[i] = request("POST /?n=" .. i, nil, "b" .. i)
    end
    local _ <close> = gmp.task(conn.write, conn, table.concat(requests))
    for i = 1, #requests do
      assert.equal(i .. (i % 3 == 0 and "b" .. i or ""), read_reply(conn).body:match "%S*")
    end
  end)

  it("does not hold a reply back while the next handler is blocked", function()
    local go_on = gmp.chan()
    local server <close> = serving.start(function(each)
      return 200, each.path == "/slow" and go_on:recv() or "quick"
    end)
    local conn = server:dial(request "GET /" .. request "GET /slow")
    assert.equal("quick", read_reply(conn).body)
    go_on:send "slow"
    assert.equal("slow", read_reply(conn).body)
  end)

  it("lets other clients have a turn during a pipeline of slow handlers", function()
    local served, other = 0, nil
    local server <close> = serving.start(function(each)
      served = served + 1
      local until_cpu = os.clock() + (each.path == "/slow" and other and 0.002 or 0)
      repeat
      until os.clock() >= until_cpu
      return 200, tostring(served)
    end)
    local conn = server:dial(request "GET /")
    read_reply(conn)
    other = conn
    server:dial(request("GET /slow"):rep(300)):recv()
    conn:write(request "GET /")
    assert.is_true(tonumber(read_reply(conn).body) < 300)
    other = nil
  end)

  it("makes one read and one write for a request, or for a pipeline", function()
    local output = support.check [[
      local http, serving = require "gmp.http", require "spec.support.serving"
      local reads, writes = 0, 0
      local listener = gmp.net.listen("tcp", "127.0.0.1:0")
      local conn = gmp.net.dial("tcp", listener:addr())
      gmp.go(function()
        debug.sethook(function()
          local called = debug.getinfo(2, "f").func
          reads = reads + (called == conn.read_into and 1 or 0)
          writes = writes + (called == conn.write and 1 or 0)
        end, "c")
        local settings = gmp.freeze { limits = {} }
        require "gmp.http.session"(listener:accept(), function() return 200, "x" end, settings)
      end)
      for _, count in ipairs { 1, 16 } do
        conn:write(serving.request "GET /":rep(count))
        for _ = 1, count do serving.reply(conn) end
      end
      print(reads, writes)]]
    assert.equal("3\t2\n", output) -- The last read is waiting.
  end)

  it("passes `args` on, and holds connections back at `limit`", function()
    local server <close> = serving.start(function(_, ...)
      return 200, table.concat({ ... }, " ")
    end, { args = { "a", "b" }, limit = 1 })
    local first, second = server:dial(request "GET /"), server:dial(request "GET /")
    assert.equal("a b", read_reply(first).body)
    first:write(request "GET /")
    read_reply(first)
    second:settimeout(0)
    assert.same({ nil, "timeout" }, { second:recv() })
    second:settimeout(support.timeout)
    first:close()
    assert.equal("a b", read_reply(second).body)
  end)

  it("refuses bad arguments at once, and says which", function()
    local listener <close> = assert(net.listen("tcp", "127.0.0.1:0"))
    for message, options in pairs {
      ["unknown option 'maxbody'"] = { maxbody = 1 },
      ["option 'max_body' must be a number of bytes"] = { max_body = "8 MiB" },
      ["option 'max_head' must be at most 65536"] = { max_head = 1 << 20 },
      ["option 'idle_timeout' must be above 0"] = { idle_timeout = 0 },
      ["option 'head_timeout': "] = { head_timeout = "5" },
      ["option 'tls' must be a table"] = { tls = true },
      ["option 'pool' must be a gmp.pool"] = { pool = 4 },
      ["option 'args' must be a list"] = { args = 1 },
    } do
      local _, err = pcall(http.serve, listener, echo, options)
      assert.matches("#3 to '[%a.]*serve' %(" .. message, err)
    end
    serving.blames(function()
      http.serve(listener, {})
    end, "bad argument #2 to 'serve' %(function expected, got table")
    assert.error_matches(function()
      http.serve(":8080", echo)
    end, "bad argument #1 to 'serve' %(gmp.listener expected, got string")
  end)
end)

describe("a request", function()
  it("has its method, target, decoded path, query, version and peer", function()
    local each = seen(request "PATCH /a%20b/%C3%A9+%2f?x=1+2&y=%26&flag&x=3&&z=%zz#top", function(r)
      return r
    end)
    assert.equal("PATCH", each.method)
    assert.equal("/a%20b/%C3%A9+%2f?x=1+2&y=%26&flag&x=3&&z=%zz#top", each.target)
    assert.equal("/a b/é+/", each.path)
    assert.same({ x = "1 2", y = "&", flag = "", z = "%zz" }, each.query)
    assert.same({ "1 2", "3" }, http.all(each.query, "x"))
    assert.same({ {}, { "&" } }, { http.all(each.query, "w"), http.all(each.query, "y") })
    assert.same({ "1.1", {} }, { each.version, each.params })
    assert.matches("^127%.0%.0%.1:%d+$", each.peer)
    assert.is_nil(each.tls)
  end)

  it("may have a target that is not ASCII, as curl sends it", function()
    local each = seen(request "GET /é/%C3%A9?q=café+日本", function(r)
      return r
    end)
    assert.same({ "/é/%C3%A9?q=café+日本", "/é/é" }, { each.target, each.path })
    assert.same({ q = "café 日本" }, each.query)
  end)

  it("has headers by lower-case name, trimmed, with repeats joined", function()
    local lines = { "X-A: \t one  ", "Empty:", "x-a:two", "Cookie: a=1", "cookie: b=2", "U: é" }
    local headers = seen(request("GET /", lines), function(each)
      return each.headers
    end)
    assert.same(
      { host = "test", ["x-a"] = "one, two", empty = "", cookie = "a=1; b=2", u = "é" },
      headers
    )
  end)

  it("takes its host and path from a whole URL", function()
    local function look(each)
      return each.path, each.headers.host, each.query.q
    end
    assert.same({ "/p", "a:1", "2" }, { seen(request "GET http://a:1/p?q=2", look) })
    assert.same({ "/", "a" }, { seen(request "GET http://a", look) })
    assert.same({ "*", "test" }, { seen(request "OPTIONS *", look) })
  end)

  it("has cookies, of which the first with a name counts", function()
    local cookies = seen(
      request("GET /", { 'Cookie: a=1;b="x y" ; junk; c=d=e; a=2; =f; g=' }),
      function(each)
        return each:cookies()
      end
    )
    assert.same({ a = "1", b = "x y", c = "d=e", g = "" }, cookies)
  end)

  it("keeps what is assigned to it, and can be listed", function()
    local fields = seen(request("POST /a", nil, "text"), function(each)
      each.user, each.path = "ann", "/b"
      each:body()
      local fields = {}
      for key, value in pairs(each) do
        fields[key] = type(value) == "string" and key ~= "peer" and value or true
      end
      return fields
    end)
    local usual = { method = "POST", target = "/a", version = "1.1", peer = true }
    usual.headers, usual.query, usual.params, usual.user, usual.path = true, true, true, "ann", "/b"
    assert.same(usual, fields)
  end)

  it("gives its body whole, as often as it is asked", function()
    local body = sockets.noise(1 << 20)
    local first, second = seen(request("PUT /", nil, body), function(each)
      return each:body(), each:body()
    end)
    assert.is_true(first == body and second == body)
    assert.equal(
      "",
      seen(request "GET /", function(each)
        return each:body()
      end)
    )
  end)

  it("gives its body piece by piece as it comes, and then nil", function()
    local pieces = gmp.chan()
    local server <close> = serving.start(function(each)
      for piece in each.read, each do
        pieces:send(piece)
      end
      return 200, tostring(each:read())
    end)
    local conn = server:dial(request("POST /", CHUNKED) .. "3;a=b\r\none\r\n")
    assert.equal("one", pieces:recv())
    conn:write "A\r\ntwo"
    assert.equal("two", pieces:recv())
    conn:write "1234567\r\n1\r\n8\r\n0\r\nTrailer: x\r\n\r\n"
    assert.equal("12345678", pieces:recv())
    assert.equal("nil", read_reply(conn).body)
  end)

  it("loses nothing when a read of its body is canceled", function()
    local gave_up = gmp.chan()
    local server <close> = serving.start(function(each)
      gave_up:send(gmp.timeout(0.01, each.body, each))
      return echo(each)
    end)
    local conn = server:dial(request("POST /", nil, "abcdef"):sub(1, -4))
    assert.is_false(gave_up:recv())
    conn:write "def"
    assert.equal("POST / abcdef", read_reply(conn).body)
  end)

  it("cannot read its body once it has been answered", function()
    local earlier = seen(request("POST /", nil, "a"), function(each)
      return each
    end)
    serving.blames(function()
      earlier:read()
    end, "a request's body cannot be read once its reply has been sent")
  end)
end)

describe("Expect: 100-continue", function()
  local head = request("POST /", { "Expect: 100-Continue", "Content-Length: 2" })

  it("is answered when the handler asks for the body", function()
    local server <close> = serving.start(echo)
    local conn = server:dial()
    for _ = 1, 2 do
      conn:write(head)
      assert.equal(100, read_reply(conn).status)
      conn:write "hi"
      assert.equal("POST / hi", read_reply(conn).body)
    end
  end)

  it("is not answered if the handler does not, and the connection then closes", function()
    local server <close> = serving.start(function()
      return 403
    end)
    local conn = server:dial(head)
    local reply = read_reply(conn)
    assert.same({ 403, "close" }, { reply.status, reply.headers.connection })
    assert.is_true(ends(conn))
  end)

  it("is answered before a stream, which may read the body", function()
    local server <close> = serving.start(function(each)
      return 200, function(write)
        write(each:body())
      end
    end)
    local conn = server:dial(head)
    assert.equal(100, read_reply(conn).status)
    conn:write "hi"
    assert.equal("hi", read_reply(conn).body)
  end)
end)

describe("a stream", function()
  it("sends its head before its first write, and each write at once", function()
    local words = gmp.chan()
    local server <close> = serving.start(function()
      return 200,
        function(write)
          for word in words:iter() do
            assert.is_true(write(table.unpack(word)))
          end
        end
    end)
    local conn = server:dial(request "GET /")
    assert.equal("chunked", read_reply(conn, true).headers["transfer-encoding"])
    local buffer = gmp.buffer(2)
    buffer:put(1, "bu")
    words:send { "" } -- It must not pass for the end.
    for text, word in pairs { one = { "one" }, a1bu = { "a", 1, buffer }, bu = { buffer } } do
      words:send(word)
      assert.equal(text, serving.chunk(conn))
    end
    words:close()
    assert.equal("", serving.chunk(conn))
  end)

  it("is not chunked if it states its length", function()
    local reply = answer("GET /", 200, function(write)
      write "ab"
      write "c"
    end, { ["Content-Length"] = 3 })
    assert.same({ "abc" }, { reply.body, reply.headers["transfer-encoding"] })
  end)

  it("keeps each write whole when goroutines share it, and refuses a late one", function()
    local late
    local reply = answer("GET /", 200, function(write)
      local group <close> = gmp.group()
      for letter in ("abc"):gmatch "." do
        group:go(write, letter:rep(2 << 20))
      end
      late = write
    end)
    assert.is_true(reply.body == ("a"):rep(2 << 20) .. ("b"):rep(2 << 20) .. ("c"):rep(2 << 20))
    assert.same({ nil, "closed" }, { late "more" })
  end)

  it("can answer each piece of the body as it comes", function()
    local server <close> = serving.start(function(each)
      return 200,
        function(write)
          for piece in each.read, each do
            write(piece:upper())
          end
        end
    end)
    local conn = server:dial(request("POST /", CHUNKED))
    read_reply(conn, true)
    for _, word in ipairs { "a", "b", "" } do
      conn:write(#word, "\r\n", word, "\r\n")
      assert.equal(word:upper(), serving.chunk(conn))
    end
  end)
end)

describe("http.events", function()
  it("sends events, in which no text can begin another field", function()
    local reply = answer(
      "GET /",
      http.events(function(send)
        send "plain"
        send("a\nb\r\nc\rid: 9\n\n", { event = "tick", id = 7, retry = "1.5 s" })
        send()
        send(nil, { event = "empty" })
        for name, value in pairs { event = "a\nb", id = "\r", retry = -1, name = 1 } do
          local options = { [name] = value }
          assert.matches("bad argument #2 to 'send'", select(2, pcall(send, "", options)))
        end
      end, { ["Cache-Control"] = "no-store" })
    )
    assert.equal("text/event-stream", reply.headers["content-type"])
    assert.equal("no-store", reply.headers["cache-control"])
    assert.equal(
      "data: plain\n\nevent: tick\nid: 7\nretry: 1500\n"
        .. "data: a\ndata: b\ndata: c\ndata: id: 9\ndata: \ndata: \n\n"
        .. ":\n\nevent: empty\ndata: \n\n",
      reply.body
    )
  end)
end)

describe("http.serve with `tls`", function()
  local function secured(server)
    return assert(tls.client(server:dial(), certificates.trusting { alpn = { "h2", "http/1.1" } }))
  end

  local function describe_tls(each)
    return 200, each.tls.alpn .. each:body()
  end

  it("serves in one heap and on a pool, and outlives a client that speaks plain text", function()
    local pool <close> = gmp.pool { size = 2 }
    for _, options in ipairs { {}, { pool = pool } } do
      options.tls = certificates.get "server"
      local server <close> = serving.start(describe_tls, options)
      server:dial(request "GET /"):read "a"
      local conn, body = secured(server), sockets.noise(300000)
      for _ = 1, 2 do
        conn:write(request("POST /", nil, body))
        assert.is_true(read_reply(conn).body == "http/1.1" .. body)
      end
    end
  end)

  it("gives a handshake no longer than `head_timeout`", function()
    local server <close> =
      serving.start(echo, { tls = certificates.get "server", head_timeout = 0.05 })
    local _, why = server:dial("\22\3\1"):read "a"
    assert.is_true(why ~= "timeout")
  end)

  it("fails at once on a bad certificate or option", function()
    local listener <close> = assert(net.listen("tcp", "127.0.0.1:0"))
    local ok, why = http.serve(listener, echo, { tls = { cert = "/no/such.pem" } })
    assert.is_nil(ok)
    assert.matches("/no/such.pem", why, 1, true)
    assert.error_matches(function()
      http.serve(listener, echo, { tls = { certificate = "a.pem" } })
    end, "unknown option 'certificate'")
  end)
end)

describe("http.serve on a pool", function()
  it("runs handlers in the pool's heaps, with `args` and the context", function()
    local pool <close> = gmp.pool { size = 2, init = gmp.id }
    local server <close> = gmp.with({ app = "shop" }, serving.start, function(each, word)
      return 200, ("%s %s %s %s"):format(gmp.state() ~= nil, word, gmp.context().app, each:body())
    end, { pool = pool, args = { "word" } })
    local conns = {}
    for i = 1, 20 do
      conns[i] = server:dial(request("POST /", nil, tostring(i)))
    end
    for i, conn in ipairs(conns) do
      assert.equal("true word shop " .. i, read_reply(conn).body)
    end
  end)

  it("returns when its listener closes, though the pool was full from the start", function()
    local pool <close> = gmp.pool { size = 1, limit = 1 }
    local _ <close> = pool:go(gmp.sleep, "1h")
    for _, handler in ipairs { print, http.router { ["GET /"] = print } } do
      local listener = assert(net.listen("tcp", "127.0.0.1:0"))
      local server <close> = gmp.task(http.serve, listener, handler, { pool = pool })
      gmp.yield()
      listener:close()
      assert.same({ true, true }, { gmp.timeout(support.timeout, server.wait, server) })
    end
  end)

  it("refuses a handler that cannot cross, before any client comes", function()
    local pool <close> = gmp.pool { size = 1 }
    local listener <close> = assert(net.listen("tcp", "127.0.0.1:0"))
    local count, data = 0, { 1 }
    local function counting()
      count = count + 1
    end
    local function reading()
      return data[1]
    end
    for name, handler in pairs { count = counting, data = reading } do
      for _, each in ipairs { handler, http.router { ["GET /"] = handler } } do
        local _, err = pcall(http.serve, listener, each, { pool = pool })
        assert.matches("cannot send.*'" .. name .. "'", err)
        assert.matches("the function 'handler", err)
      end
    end
    serving.blames(function()
      http.serve(listener, print, { pool = pool, args = { 1, coroutine.create(print) } })
    end, "cannot send args%[2%] to")
  end)
end)
