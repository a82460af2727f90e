-- The opening handshake of a WebSocket: websocket.accept and websocket.dial.
local certificates = require "spec.support.certificates"
local frames = require "spec.support.frames"
local gmp = require "gmp"
local net = require "gmp.net"
local sockets = require "spec.support.sockets"
local stage = require "spec.support.stage"
local websocket = require "gmp.websocket"

local function fails(why, socket, reason)
  assert.is_nil(socket)
  assert.matches(why, reason, 1, true)
end

describe("websocket.accept", function()
  --- Returns the status, the reply's head, and what accept gave.
  local function ask(changes, options)
    local results = gmp.chan(1)
    local server <close> = frames.serve(function(request)
      results:send { websocket.accept(request, options) }
      return 200, "ignored"
    end)
    local conn <close> = assert(net.dial("tcp", server.address))
    conn:write(frames.request(changes))
    local head = assert(conn:read_until "\r\n\r\n")
    return tonumber(head:match " (%d+)"), head .. "\r\n", table.unpack(results:recv(), 1, 2)
  end

  it("answers the key as RFC 6455 does, however the headers are written", function()
    local status, head, ws = ask { Connection = "keep-alive, UPGRADE", Upgrade = "WebSocket" }
    assert.equal(101, status)
    assert.matches("\r\nSec-WebSocket-Accept: " .. frames.ANSWER .. "\r\n", head, 1, true)
    assert.is_nil(ws:protocol())
  end)

  it("sends a refusal, and returns its reason", function()
    for _, case in ipairs {
      { 426, "not a request for a WebSocket", { Upgrade = false } },
      { 426, "not a request for a WebSocket", { Connection = "upgraded" } },
      { 426, "only version 13", { ["Sec-WebSocket-Version"] = "8" } },
      { 400, "Sec-WebSocket-Key", { ["Sec-WebSocket-Key"] = false } },
      { 400, "Sec-WebSocket-Key", { ["Sec-WebSocket-Key"] = "c2hvcnQ=" } },
    } do
      local status, head, ws, reason = ask(case[3])
      assert.equal(case[1], status)
      assert.equal(status == 426, head:find "Sec%-WebSocket%-Version: 13" ~= nil)
      fails(case[2], ws, reason)
    end
  end)

  it("lets in pages of its own site, and of no other", function()
    for origin, expected in pairs {
      ["http://example.test"] = 101,
      ["https://EXAMPLE.test:443"] = 101,
      ["http://example.test:8080"] = 403,
      ["http://other.test"] = 403,
      ["http://example.test.other.test"] = 403,
      ["http://example.test@other.test"] = 403,
      ["http://other.test/example.test"] = 403,
      ["example.test"] = 403,
      ["null"] = 403,
      [""] = 403,
    } do
      assert.equal(expected, (ask { Origin = origin }), origin)
    end
    assert.equal(101, (ask { Origin = "http://[::1]:81", Host = "[::1]:81" }))
  end)

  it("lets in the origins that are listed, as people write them", function()
    local options = gmp.freeze { origins = { " HTTPS://App.test:443/ ", "localhost:3000" } }
    for origin, expected in pairs {
      ["https://app.test"] = 101,
      ["http://app.test"] = 403,
      ["https://app.test:444"] = 403,
      ["http://localhost:3000"] = 101,
      ["http://localhost"] = 403,
      ["http://example.test"] = 101,
      ["null"] = 403,
    } do
      assert.equal(expected, (ask({ Origin = origin }, options)), origin)
    end
    assert.equal(101, (ask({ Origin = "null" }, { origins = "*" })))
  end)

  it("chooses its own first protocol among those offered", function()
    local offer = { ["Sec-WebSocket-Protocol"] = "v1, v2" }
    local _, head, ws = ask(offer, { protocols = { "v3", "v2", "v1" } })
    assert.matches("Sec-WebSocket-Protocol: v2\r\n", head, 1, true)
    assert.equal("v2", ws:protocol())
    assert.not_matches("Protocol:", (select(2, ask(offer, { protocols = "v" }))))
  end)

  it("takes frames that came with the request, wherever that is split", function()
    local server <close> = frames.serve(frames.echo)
    local bytes = frames.request() .. frames.make(frames.TEXT, "early", true)
    for at = 0, #bytes - 1 do
      local conn <close> = assert(net.dial("tcp", server.address))
      conn:write(bytes:sub(1, at))
      gmp.sleep "1ms" -- So that the parts tend to be read apart. The result is the same if not.
      conn:write(bytes:sub(at + 1))
      assert(conn:read_until "\r\n\r\n")
      assert.equal(frames.make(frames.TEXT, "early"), conn:read(7))
    end
  end)

  it("gives a socket that knows its peer, and when the listener has closed", function()
    local server <close> = frames.serve(function(request)
      local ws = assert(websocket.accept(request))
      ws:send(ws:peer() == request.peer and "known" or "unknown")
      ws:draining():recv()
      ws:close(1012, "restart")
    end)
    local ws = assert(websocket.dial(server.url))
    assert.same({ server.address, "known" }, { ws:peer(), (ws:recv()) })
    server.listener:close()
    assert.same({ nil, "closed", 1012 }, { ws:recv() })
    assert.equal("restart", ws:reason())
  end)

  it("cancels a handler that has not seen its client go, and no other", function()
    local ended, go_on = gmp.chan(2), gmp.chan()
    local server <close> = frames.serve(function(request)
      local ws = assert(websocket.accept(request, { close_timeout = 0.05 }))
      local _ = request.path == "/reader" and ws:recv()
      local _ <close> = gmp.defer(ended.trysend, ended, request.path)
      go_on:recv()
      ended:send "uncanceled"
    end)
    for _, path in ipairs { "/reader", "/feed" } do
      assert(websocket.dial("ws://" .. server.address .. path)):close()
    end
    assert.equal("/feed", ended:recv())
    go_on:send(true)
    assert.equal("uncanceled", ended:recv())
  end)

  it("refuses bad arguments", function()
    local server <close> = frames.serve(function(request)
      local ws = assert(websocket.accept(request))
      for _, options in ipairs {
        { origin = "a" },
        { origins = "https://a.test/page" },
        { origins = "*.a.test" },
        { ping = 0 },
        { max_message = "1k" },
      } do
        ws:send(select(2, pcall(websocket.accept, request, options)))
      end
    end)
    local ws <close> = assert(websocket.dial(server.url))
    for _, why in ipairs { "unknown", "not an origin", "not an origin", "above 0", "whole" } do
      assert.matches("bad argument #2 to 'accept' .*" .. why, (ws:recv()))
    end
    assert.error_matches(websocket.accept, "request expected, got nil")
  end)
end)

describe("websocket.dial", function()
  local function dial(answer, options)
    local server <close> = stage.serve(answer)
    return websocket.dial("ws://" .. server.address, options)
  end

  local function accepting(lines)
    return function(request)
      return frames.acceptance(request, lines)
    end
  end

  it("sends the target, the caller's headers and a new key each time", function()
    local server <close> = stage.serve(accepting "Sec-WebSocket-Protocol: v1\r\nEmpty:\r\n")
    local options = { headers = { Authorization = "word" }, protocols = { "v2", "v1" } }
    local ws = assert(websocket.dial(" WS://" .. server.address .. "/é?b#c\n", options))
    assert(websocket.dial(server.url .. "?q", options))
    local first, second = table.unpack(server.requests)
    assert.same({ "/%C3%A9?b", "/?q", "v1" }, { first.target, second.target, ws:protocol() })
    local headers = first.headers
    assert.same(
      { server.address, "word", "v2, v1" },
      { headers.host, headers.authorization, headers["sec-websocket-protocol"] }
    )
    assert.not_equal(headers["sec-websocket-key"], second.headers["sec-websocket-key"])
  end)

  it("takes a frame that came with the reply", function()
    local server <close> = stage.serve(function(request)
      return frames.acceptance(request) .. frames.make(frames.TEXT, "early")
    end)
    assert.equal("early", (assert(websocket.dial(server.url)):recv()))
  end)

  it("returns the status of a refusal, and follows no redirect", function()
    local result = {
      dial(function()
        return stage.redirect(302, "/elsewhere")
      end),
    }
    assert.same({ nil, "the server answered with status 302", 302 }, result)
  end)

  it("refuses a reply that does not fit its request", function()
    fails(
      "not that of a WebSocket",
      dial(function()
        return frames.acceptance { headers = { ["sec-websocket-key"] = frames.KEY } }
      end)
    )
    fails("an extension", dial(accepting "Sec-WebSocket-Extensions: permessage-deflate\r\n"))
    fails("a protocol", dial(accepting "Sec-WebSocket-Protocol: v\r\n", { protocols = "v1" }))
    fails("not HTTP", dial(accepting "no colon\r\n"))
    fails("too long", dial(accepting(("A: b\r\n"):rep(20000))))
    fails("without a reply", dial(function() end))
  end)

  it("closes the connection at its timeout, and when it is canceled", function()
    local listener <close> = assert(net.listen("tcp", "127.0.0.1:0"))
    local url = "ws://" .. listener:addr()
    local dialing = gmp.task(websocket.dial, url)
    local conn <close> = assert(listener:accept())
    assert(stage.read(conn))
    dialing:close()
    assert.equal("", conn:read "a")
    assert.same({ nil, "timeout" }, { websocket.dial(url, { timeout = "10 ms" }) })
  end)

  it("verifies a certificate", function()
    local trusting = { tls = { cafile = certificates.get("ca").cert } }
    local server <close> = frames.serve(frames.echo, { tls = certificates.get "server" })
    local misnamed <close> = frames.serve(frames.echo, { tls = certificates.get "other" })
    assert(websocket.dial(server.url, trusting)):close()
    fails("certificate verify failed", websocket.dial(server.url))
    fails("IP address mismatch", websocket.dial(misnamed.url, trusting))
  end)

  it("says what is wrong with a URL", function()
    local address, _ <close> = sockets.reserved()
    fails("Connection refused", websocket.dial("ws://" .. address))
    fails("must begin with ws:// or wss://", websocket.dial(address))
    fails("control character", websocket.dial("ws://" .. address .. "/\r\nA: b"))
    fails("a user or a password", websocket.dial("ws://me:word@" .. address))
    fails("no host", websocket.dial "ws:///path")
    fails("port", websocket.dial "ws://127.0.0.1:99999")
  end)

  it("refuses bad options", function()
    for why, options in pairs {
      ["contains a line break"] = { headers = { a = "b\r\nc: d" } },
      ["is the handshake's to set"] = { headers = { ["Sec-WebSocket-Key"] = "x" } },
      ["is not a protocol's name"] = { protocols = "a, b" },
      ["unknown option 'origins'"] = { origins = "*" },
    } do
      assert.matches(why, select(2, pcall(websocket.dial, "ws://127.0.0.1:0", options)), 1, true)
    end
  end)
end)
