local gmp = require "gmp"
local serving = require "spec.support.serving"
local sockets = require "spec.support.sockets"
local support = require "spec.support"

local echo, ends, read_reply, request = serving.echo, serving.ends, serving.reply, serving.request
local CHUNKED = { "Transfer-Encoding: chunked" }

--- Checks that `text` gets that status, and that what follows it is never taken for a request.
local function refuses(server, status, text)
  local conn <close> = server:dial(text .. request "GET /smuggled")
  local reply = read_reply(conn)
  assert.same({ status, "close" }, { reply.status, reply.headers.connection }, ("%q"):format(text))
  assert.is_true(ends(conn))
end

--- Sends a byte at a time until the server answers.
local function trickle(conn, byte)
  local _ <close> = gmp.task(function()
    while conn:write(byte) do
      gmp.sleep(0.005)
    end
  end)
  return read_reply(conn)
end

describe("a malformed request", function()
  it("is refused if its framing is ambiguous", function()
    local server <close> = serving.start(echo)
    for _, lines in ipairs {
      { "Content-Length: 5", "Transfer-Encoding: chunked" },
      { "Transfer-Encoding: chunked", "Content-Length: 5" },
      { "Transfer-Encoding:", "Content-Length: 5" },
      { "Content-Length: 5", "Content-Length: 5" },
      { "Content-Length: 5", "Content-Length: 0" },
      { "Content-Length: 5, 5" },
      { "Content-Length: +5" },
      { "Content-Length: -5" },
      { "Content-Length: 0x5" },
      { "Content-Length: 5 5" },
      { "Content-Length:" },
      { "Content-Length : 5" },
      { "Content-Length: 99999999999999999999999" },
      { "Transfer-Encoding: chunked", "Transfer-Encoding: chunked" },
      { "Transfer-Encoding: chunked, gzip" },
      { "Transfer-Encoding: xchunked" },
      { "Transfer-Encoding: identity" },
      { "Transfer-Encoding : chunked" },
      { "Transfer-Encoding:", " chunked" },
      { "Transfer-Encoding:\vchunked" },
      { " Transfer-Encoding: chunked" },
      { "A: b", "\tfolded" },
      { "A: b\nTransfer-Encoding: chunked" },
      { "A: b\rTransfer-Encoding: chunked" },
      { "A:\rTransfer-Encoding: chunked" },
      { "A: b\0c" },
      { ": b" },
      { "A" },
    } do
      refuses(server, 400, request("POST /", lines) .. "0\r\n\r\n")
    end
    refuses(server, 400, "POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n")
    refuses(server, 501, request("POST /", { "Transfer-Encoding: gzip, chunked" }) .. "0\r\n\r\n")
  end)

  it("is refused if its chunks are malformed", function()
    local server <close> = serving.start(echo)
    for _, chunks in ipairs {
      "1\na\r\n0\r\n\r\n",
      "1\r\na\n0\r\n\r\n",
      "1\r\nabc0\r\n\r\n",
      "1\rXa\r\n0\r\n\r\n",
      "1;a\nb\r\nc\r\n0\r\n\r\n",
      '1;a="\n"\r\nc\r\n0\r\n\r\n',
      "0x1\r\na\r\n0\r\n\r\n",
      "-1\r\na\r\n0\r\n\r\n",
      " 1\r\na\r\n0\r\n\r\n",
      "\r\n0\r\n\r\n",
      "10000000000000001\r\na\r\n0\r\n\r\n",
      "0\r\nA: b\n\r\n",
      "0\r\n\rX",
      "0\r\n\n",
    } do
      refuses(server, 400, request("POST /", CHUNKED) .. chunks)
    end
  end)

  it("gets the status that says what is wrong, and a reason", function()
    local server <close> = serving.start(echo)
    for text, status in pairs {
      ["GET / HTTP/1.1\r\n\r\n"] = 400,
      ["GET / HTTP/1.1\r\nHost: a/b\r\n\r\n"] = 400,
      ["GET /\r\n\r\n"] = 505,
      ["GET / HTTP/2.0\r\nHost: a\r\n\r\n"] = 505,
      ["GET / RTSP/1.0\r\nHost: a\r\n\r\n"] = 400,
      ["PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"] = 505,
      ["\22\3\1\2\0\1\0"] = 400,
      [request("GET /", { "Host: other" })] = 400,
      [request "GET /%zz"] = 400,
      [request "GET /%2"] = 400,
      [request "GET /a%00"] = 400,
      [request "GET /a b"] = 400,
      [request "GET *"] = 400,
      [request "GET http://user@host/"] = 400,
      [request "get /"] = 400,
      [request "CONNECT test:1"] = 501,
      [request("GET /", { "Expect: miracles" })] = 417,
    } do
      refuses(server, status, text)
    end
    assert.matches("CRLF", server:send("GET / HTTP/1.1\nHost: a\n\n").body)
    assert.matches("CRLF", server:send("GET / HTTP/1.1\r\nHost: a\n\n").body)
  end)

  it("is refused only after the requests before it have been answered", function()
    local server <close> = serving.start(echo)
    local conn = server:dial("\r\n" .. request "GET /first" .. "nonsense\r\n")
    assert.same({ 200, 400 }, { read_reply(conn).status, read_reply(conn).status })
  end)
end)

describe("the limits", function()
  it("allow a head of 32 KiB and 100 headers, and refuse more before it ends", function()
    local server <close> = serving.start(echo)
    local room = 32768 - #request("GET /", { "A: " })
    assert.equal(200, server:ask("GET /", { "A: " .. ("a"):rep(room) }).status)
    refuses(server, 431, request("GET /", { "A: " .. ("a"):rep(room + 1) }))
    assert.equal(414, server:send("GET /" .. ("a"):rep(32768)).status)
    assert.equal(431, server:send(("\r\n"):rep(16384)).status)
    assert.equal(200, server:ask("GET /", { ("A: b\r\n"):rep(98) .. "A: b" }).status)
    refuses(server, 431, request("GET /", { ("A: b\r\n"):rep(99) .. "A: b" }))
  end)

  it("allow a body of 8 MiB, and refuse more before it is sent", function()
    local server <close> = serving.start(function(each)
      return 200, tostring(#each:body())
    end)
    assert.equal("8388608", server:ask("POST /", nil, ("a"):rep(8 << 20)).body)
    refuses(server, 413, request("POST /", { "Content-Length: 8388609", "Expect: 100-continue" }))
    refuses(server, 413, request("POST /", CHUNKED) .. "800001\r\n")
  end)

  it("let a client finish sending a body that is too long, and read why", function()
    local server <close> = serving.start(echo, { max_body = 0 }, sockets.narrow)
    assert.equal(413, server:ask("POST /", nil, ("a"):rep(300000)).status)
  end)

  it("cancel a handler whose chunks pass `max_body`, whatever it then returns", function()
    local outcome
    local server <close> = serving.start(function(each)
      outcome = { pcall(each.body, each) }
      return 200, "never sent"
    end, { max_body = 5 })
    assert.equal(
      200,
      server:send(request("POST /", CHUNKED) .. "2\r\nab\r\n3\r\ncde\r\n0\r\n\r\n").status
    )
    refuses(server, 413, request("POST /", CHUNKED) .. "3\r\nabc\r\n3\r\ndef\r\n0\r\n\r\n")
    assert.is_true(gmp.canceled(outcome[2]))
  end)

  it("bound chunk extensions and trailers", function()
    local server <close> = serving.start(echo, { max_head = 1000 })
    refuses(server, 413, request("POST /", CHUNKED) .. "1;" .. ("a"):rep(2000))
    refuses(server, 413, request("POST /", CHUNKED) .. "0\r\n" .. ("A: b\r\n"):rep(200))
    local tiny = request("POST /", CHUNKED) .. ("1\r\na\r\n"):rep(5000) .. "0\r\n\r\n"
    assert.equal(200, server:send(tiny).status)
  end)

  it("hold for a body that the handler ignores", function()
    local server <close> = serving.start(function()
      return 204
    end, { max_body = 5 })
    local conn = server:dial(request("POST /", CHUNKED))
    assert.equal(204, read_reply(conn).status)
    conn:write("6\r\nabcdef\r\n0\r\n\r\n", request "GET /")
    assert.is_true(ends(conn))
  end)
end)

describe("the deadlines", function()
  it("give 408 to a head that trickles, and close a connection that says nothing", function()
    local server <close> = serving.start(echo, { head_timeout = "100 ms" })
    local silent = server:dial()
    assert.equal(408, trickle(server:dial "GET / HTTP/1.1\r\nA: ", "a").status)
    assert.is_true(ends(silent))
  end)

  it("give 408 to a body that trickles, and cancel its handler", function()
    local server <close> = serving.start(echo, { body_timeout = 0.1 })
    local conn = server:dial(request("POST /", { "Content-Length: 1000000" }))
    assert.equal(408, trickle(conn, "a").status)
  end)

  it("do not count the handler's time against the client", function()
    local server <close> = serving.start(function(each)
      gmp.sleep(0.2)
      return echo(each)
    end, { head_timeout = 30, body_timeout = 0.02, idle_timeout = 0.02, write_timeout = 0.02 })
    assert.equal("POST / a", server:ask("POST /", nil, "a").body)
  end)

  it("close an idle connection", function()
    local server <close> = serving.start(echo, { idle_timeout = 0.05 })
    local conn = server:dial(request "GET /")
    assert.equal(200, read_reply(conn).status)
    assert.is_true(ends(conn))
  end)

  it("drop a client that does not read its reply, and cancel its stream", function()
    local ended = gmp.chan(1)
    local server <close> = serving.start(function(each)
      return 200,
        each.path == "/" and ("a"):rep(4 << 20) or function(write)
          local _ <close> = gmp.defer(ended.send, ended, true)
          while true do
            write(("a"):rep(10000))
          end
        end
    end, { write_timeout = 0.05, limit = 1 }, sockets.narrow)
    local whole = server:dial(request "GET /")
    server:dial(request "GET /stream") -- Its turn comes once the first has been dropped.
    assert.is_true(ended:recv(support.timeout))
    assert.is_true(#whole:read "a" < 4 << 20)
  end)

  it("give a long reply more time for as long as it moves", function()
    local sent, counts = {}, { 70000, 100000, 65535 }
    local conn = {
      write = function(_, ...)
        sent[#sent + 1] = #table.concat { ... }
        return nil, "timeout", counts[#sent + 1]
      end,
    }
    local finish = require("gmp.http.wire").finish
    assert.is_nil(finish(conn, "head", ("a"):rep(300000), "\r\n", nil, "timeout", counts[1]))
    assert.same({ 230006, 130006 }, sent)
  end)
end)

describe("a handler's mistake", function()
  --- Returns the error that is reported when the handler returns these.
  local function fails(...)
    local results = table.pack(...)
    local server <close> = serving.start(function()
      return table.unpack(results, 1, results.n)
    end)
    local conn = server:dial(request "GET /")
    local wire = conn:read "a"
    assert.matches(
      "^HTTP/1%.1 500 Internal Server Error\r\n.-\r\n\r\nInternal Server Error\n$",
      wire
    )
    assert.not_matches("evil", wire)
    return (server:error())
  end

  it("is reported with its traceback, and the client sees a bare 500", function()
    local pool <close> = gmp.pool { size = 1 }
    local function risky()
      error { secret = 42 }
    end
    for _, options in ipairs { {}, { pool = pool } } do
      local server <close> = serving.start(function(each)
        return 200, each.path == "/bad" and risky() or "fine"
      end, options)
      local conn = server:dial(request "GET /" .. request "GET /bad")
      assert.equal("fine", read_reply(conn).body)
      local reply = read_reply(conn)
      assert.same({ 500, "Internal Server Error\n" }, { reply.status, reply.body })
      local err, traceback = server:error()
      assert.same({ secret = 42 }, err)
      assert.matches("server_safety_spec.lua:%d+: in %a+ 'risky'", traceback)
      assert.equal("fine", server:ask("GET /").body)
    end
  end)

  it("goes to stderr if nobody listens, and the server goes on", function()
    local result = support.run [[
      local serving = require "spec.support.serving"
      local server <close> = serving.start(function() error "boom" end)
      gmp.config { on_error = false }
      print(server:ask("GET /").status, server:ask("HEAD /").status)]]
    assert.same({ 0, "500\t500\n" }, { result.status, result.stdout })
    assert.matches("boom\nstack traceback:", result.stderr)
  end)

  it("lets no line break in a header reach the wire", function()
    for _, value in ipairs { "a\r\nevil: 1", "a\nevil", "a\revil", "\0evil", { "ok", "\nevil" } } do
      assert.matches(
        "bad reply to GET /: its header 'Location' has a line break",
        fails(302, nil, { Location = value })
      )
    end
    for _, name in ipairs { "evil\r\nA", "evil: 1", "evil name", "", 1 } do
      assert.matches("keyed by names", fails(200, "evil", { [name] = "evil" }))
    end
  end)

  it("is named if the results are not a reply", function()
    assert.matches("returns a status.*not nil", fails())
    assert.matches("returns a status.*not a string", fails "evil")
    assert.matches("returns a status.*101", fails(101))
    assert.matches("returns a status.*200.5", fails(200.5))
    assert.matches(
      "body must be a string, a buffer, a function or nil, not a table",
      fails(200, {})
    )
    assert.matches("headers must be a table, not a string", fails(200, "", "evil"))
    assert.matches("header 'A' .* not a boolean", fails(200, "", { A = true }))
  end)

  it("cannot make the framing wrong", function()
    assert.matches("is 9, but its body has 4", fails(200, "evil", { ["Content-Length"] = 9 }))
    assert.matches("is 9, but its body has 0", fails(200, nil, { ["Content-Length"] = "9" }))
    assert.matches("cannot choose", fails(200, "evil", { ["Transfer-Encoding"] = "gzip" }))
    local function stream(write)
      write "evil"
    end
    assert.matches("more than its Content%-Length", fails(200, stream, { ["Content-Length"] = 3 }))
    assert.matches("5 bytes short", fails(200, type, { ["Content-Length"] = 5 }))
  end)

  it("gives a 500 if a stream has sent nothing, and otherwise cuts it visibly short", function()
    assert.matches(
      "bad argument #1 to 'write'",
      fails(200, function(write)
        write {}
      end)
    )
    local server <close> = serving.start(function()
      return 200, function(write)
        write "part"
        error "boom"
      end
    end)
    assert.matches("^HTTP/1%.1 200 .*\r\n\r\n4\r\npart\r\n$", server:dial(request "GET /"):read "a")
    assert.matches("boom", (server:error()))
  end)

  it("cuts a stream short if one of its writes was canceled half way", function()
    local give_up = gmp.chan()
    local server <close> = serving.start(function()
      return 200,
        function(write)
          local _ <close> = gmp.task(write, ("a"):rep(4 << 20))
          give_up:recv()
        end
    end, nil, sockets.narrow)
    local conn = server:dial(request "GET /")
    conn:read_until "aaa"
    give_up:send(true)
    assert.are_not.equal("0\r\n\r\n", conn:read("a"):sub(-5))
  end)
end)

describe("a server", function()
  it("recovers from running out of memory at any point", function()
    local result = support.execute { support.lua, "spec/programs/http_out_of_memory.lua" }
    -- A report that falls due while there is no memory for on_error goes to stderr.
    result.stderr = result.stderr:gsub("gmp: on_error failed: not enough memory\n.*", "")
    support.succeeded(result)
  end)

  it("mixes up no bytes when its goroutines are preempted anywhere", function()
    support.program "http_preempted"
  end)
end)

describe("10,000 clients that trickle", function()
  it("delay nobody, take bounded memory, and get their answers", function()
    local count = support.sanitizer and 500 or 10000
    local argv = { support.lua, "spec/programs/http_tricklers.lua", count }
    local with_descriptors = { "sh", "-c", 'ulimit -n "$(ulimit -Hn)" && exec "$@"', "sh" }
    local bytes_each =
      tonumber(support.succeeded(support.execute(with_descriptors, { args = argv })))
    assert.is_true(support.sanitizer ~= nil or bytes_each < 8000, bytes_each)
  end)
end)
