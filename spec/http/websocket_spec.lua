-- An open WebSocket, on each side, against a peer whose bytes the specs write.
local certificates = require "spec.support.certificates"
local frames = require "spec.support.frames"
local gmp = require "gmp"
local net = require "gmp.net"
local sockets = require "spec.support.sockets"
local support = require "spec.support"
local websocket = require "gmp.websocket"

local TEXT, BINARY, CLOSE = frames.TEXT, frames.BINARY, frames.CLOSE
local PING, PONG, code = frames.PING, frames.PONG, frames.code
local FIRST_TEXT, FIRST_BINARY, MIDDLE, LAST = 0x01, 0x02, 0x00, 0x80

local function reads(peer, first, payload)
  local got_first, got_payload = peer:read()
  assert.same({ first, payload }, { got_first, got_payload })
end

for side, open in pairs(frames.sides) do
  describe("a " .. side .. "'s WebSocket", function()
    --- Checks that these bytes make the socket close with this code.
    local function refuses(expected, build, options)
      local ws, peer <close> = open(options)
      peer.conn:write(peer:frame(TEXT, "before"), build(peer))
      assert.same({ "before", "text" }, { ws:recv() })
      assert.same({ nil, "closed", expected }, { ws:recv() })
      reads(peer, CLOSE, code(expected))
      assert.is_nil(peer:read())
    end

    local function sequence(...)
      local parts = { ... }
      return function(peer)
        local bytes = ""
        for i = 1, #parts, 2 do
          bytes = bytes .. peer:frame(parts[i], parts[i + 1])
        end
        return bytes
      end
    end

    it("sends and receives text and bytes, at each size of header", function()
      local ws, peer <close> = open()
      for _, size in ipairs { 0, 1, 125, 126, 4095, 65535, 65536 } do
        local text, bytes = ("x"):rep(size), sockets.noise(size)
        peer:send(TEXT, text)
        peer:send(BINARY, bytes)
        assert.same({ text, "text" }, { ws:recv() })
        assert.same({ bytes, "binary" }, { ws:recv() })
        assert.is_true(ws:send(text))
        reads(peer, TEXT, text)
        assert.is_true(ws:send(gmp.buffer(bytes), "binary"))
        reads(peer, BINARY, bytes)
      end
    end)

    it("joins fragments, and answers a ping between them", function()
      local ws, peer <close> = open()
      local message = gmp.task(ws.recv, ws)
      peer.conn:write(sequence(FIRST_TEXT, "h\xC3", MIDDLE, "", PONG, "odd", PING, "p")(peer))
      reads(peer, PONG, "p")
      peer.conn:write(sequence(MIDDLE, "\xA9", LAST, "!")(peer))
      assert.same({ "hé!", "text" }, { message:wait() })
    end)

    it("takes the same from frames that are split at any byte, or at all of them", function()
      local long = ("y"):rep(130)
      -- stylua: ignore
      local build = sequence(FIRST_TEXT, "\xF0\x9F", PING, "ping", LAST, "\x99\x82", BINARY, long,
        TEXT, "", CLOSE, code(4000, "é€"))
      local function check(split)
        local ws, peer <close> = open()
        local seen = {}
        for _, part in ipairs(split(build(peer))) do
          peer.conn:write(part)
          seen[#seen + 1] = ws:recv(0) -- Takes this part before the next is written.
        end
        repeat
          local message = ws:recv()
          seen[#seen + 1] = message
        until not message
        assert.same({ "🙂", long, "" }, seen)
        assert.same({ nil, "closed", 4000 }, { ws:recv() })
        assert.equal("é€", ws:reason())
        reads(peer, PONG, "ping")
        reads(peer, CLOSE, code(4000))
      end
      local _, model <close> = open()
      local size = #build(model)
      for at = 1, size - 1 do
        check(function(bytes)
          return { bytes:sub(1, at), bytes:sub(at + 1) }
        end)
      end
      check(function(bytes)
        local parts = {}
        for byte in bytes:gmatch "." do
          parts[#parts + 1] = byte
        end
        return parts
      end)
    end)

    it("closes with 1002 on a frame that breaks the rules", function()
      refuses(1002, sequence(TEXT | 0x40, "reserved bit"))
      refuses(1002, sequence(0x83, "reserved opcode"))
      refuses(1002, sequence(0x8B, "reserved control"))
      refuses(1002, sequence(LAST, "continues nothing"))
      refuses(1002, sequence(FIRST_TEXT, "a", TEXT, "interrupts"))
      refuses(1002, sequence(PING & 0x7F, "fragmented"))
      refuses(1002, sequence(PING, ("x"):rep(126)))
      refuses(1002, sequence(CLOSE, "x"))
      for _, bad in ipairs { 0, 999, 1004, 1005, 1006, 1015, 2999, 5000 } do
        refuses(1002, sequence(CLOSE, code(bad)))
      end
      refuses(1002, function(peer)
        return frames.make(TEXT, "wrongly masked", not peer.is_client)
      end)
    end)

    it("closes with 1007 on text that is not UTF-8, without waiting for the rest", function()
      for _, bad in ipairs { "\xFF", "\x80", "\xC0\xAF", "\xED\xA0\x80", "\xF4\x90\x80\x80" } do
        refuses(1007, sequence(FIRST_TEXT, bad))
      end
      refuses(1007, sequence(TEXT, "cut \xE2\x82"))
      refuses(1007, sequence(FIRST_TEXT, "\xE2", LAST, ""))
      refuses(1007, sequence(CLOSE, code(1000, "\xFF")))
    end)

    it("closes with 1009 on a message past the limit, as soon as it is announced", function()
      local options = { max_message = 6 }
      refuses(1009, sequence(BINARY, "1234567"), options)
      refuses(1009, sequence(FIRST_BINARY, "123", MIDDLE, "456", LAST, "7"), options)
      refuses(1009, function(peer)
        local mask = peer.is_client and 0x80 or 0
        return string.pack(">BBI8", BINARY, mask | 127, (8 << 20) + 1) .. "mask."
      end)
    end)

    it("times out without losing a message that has begun, and so does a cancellation", function()
      local ws, peer <close> = open()
      local bytes = peer:frame(TEXT, "whole")
      peer.conn:write(bytes:sub(1, -3))
      assert.same({ nil, "timeout" }, { ws:recv "5ms" })
      assert.same({ nil, "timeout" }, { ws:recv(0) })
      sockets.begin(ws.recv, ws):close()
      assert.same({ false, "timeout" }, { gmp.timeout("5ms", ws.recv, ws) })
      assert.is_true(ws:send "still")
      peer.conn:write(bytes:sub(-2))
      assert.equal("whole", (ws:recv()))
    end)

    it("serves several receivers in order", function()
      local ws, peer <close> = open()
      local first, second = sockets.begin(ws.recv, ws), sockets.begin(ws.recv, ws)
      assert.same({ nil, "timeout" }, { ws:recv "1ms" })
      peer.conn:write(sequence(TEXT, "1", TEXT, "2")(peer))
      assert.same({ "1", "2" }, { first:wait(), (second:wait()) })
    end)

    it("refuses to send what the peer would have to refuse", function()
      local ws, _ <close> = open()
      for why, call in pairs {
        ['must be UTF-8: send other bytes as "binary"'] = { ws.send, "\xFF" },
        ["invalid option 'bytes'"] = { ws.send, "x", "bytes" },
        ["string expected, got table"] = { ws.send, {} },
        ["code must be from"] = { ws.close, 1006 },
        ["longer than 123 bytes"] = { ws.close, 1000, ("x"):rep(124) },
        ["reason must be UTF-8"] = { ws.close, 1000, "\xFF" },
      } do
        assert.matches(why, select(2, pcall(call[1], ws, table.unpack(call, 2))), 1, true)
      end
      assert.is_true(ws:send "open")
    end)

    describe("that closes", function()
      it("sends its code, waits for the peer's, and then ends the connection", function()
        local ws, peer <close> = open { close_timeout = "1m" }
        local receiver = sockets.begin(ws.recv, ws)
        local closing = gmp.task(ws.close, ws, 4001, "bye")
        reads(peer, CLOSE, code(4001, "bye"))
        assert.same({ nil, "closed", 4001 }, { ws:send "late" })
        assert.is_nil(gmp.select { closing:done(), timeout = "5ms" })
        peer:send(CLOSE, code(4001))
        assert.is_true(closing:wait())
        assert.same({ nil, "closed", 4001 }, { receiver:wait() })
        assert.is_nil(peer:read())
        assert.is_true(ws:close())
      end)

      it("gives up on a peer that does not answer", function()
        local ws, peer <close> = open { close_timeout = "20ms" }
        assert.is_true(ws:close())
        reads(peer, CLOSE, code(1000))
        assert.is_nil(peer:read())
      end)

      it("answers the peer only after the messages before have been replied to", function()
        local ws, peer <close> = open()
        peer.conn:write(sequence(TEXT, "last", CLOSE, code(1013), TEXT, "ignored")(peer))
        assert.is_true(ws:send((ws:recv())))
        assert.same({ nil, "closed", 1013 }, { ws:recv() })
        reads(peer, TEXT, "last")
        reads(peer, CLOSE, code(1013))
        assert.is_nil(peer:read())
      end)

      it("reports 1005 for a close without a code, and 1006 for none at all", function()
        local ws, peer <close> = open()
        peer:send(CLOSE)
        assert.same({ nil, "closed", 1005 }, { ws:recv() })
        reads(peer, CLOSE, "")
        local cut, other <close> = open()
        other.conn:write(other:frame(TEXT, "whole"), other:frame(TEXT, "half"):sub(1, -2))
        other.conn:close()
        assert.equal("whole", (cut:recv()))
        assert.same({ nil, "closed", 1006 }, { cut:recv() })
        assert.same({ nil, "closed", 1006 }, { cut:send "x" })
      end)

      it("tells the peer of an error or a cancellation in its scope, without waiting", function()
        for expected, body in pairs { [1011] = error, [1001] = gmp.sleep } do
          local ws, peer <close> = open { close_timeout = "1h" }
          pcall(gmp.timeout, "5ms", function()
            local _ <close> = ws
            body "1h"
          end)
          reads(peer, CLOSE, code(expected))
          assert.is_nil(peer:read())
        end
      end)
    end)

    describe("with pings", function()
      it("stays open while they are answered, and finds a peer that is dead", function()
        local ws, peer <close> = open { ping = "1s" }
        local receiver = gmp.task(ws.recv, ws)
        reads(peer, PING, "")
        peer:send(PONG)
        reads(peer, PING, "")
        assert.same({ nil, "closed", 1006 }, { receiver:wait() })
      end)

      it("does all of that while nobody receives", function()
        local ws, peer <close> = open { ping = "700ms" }
        peer.conn:write(sequence(TEXT, "kept", PING, "anyone?")(peer))
        local seen = {}
        for first, payload in peer.read, peer do
          seen[first] = payload
        end
        assert.same({ [PONG] = "anyone?", [PING] = "" }, seen)
        assert.same({ nil, "closed", 1006 }, { ws:send "x" })
        assert.equal("kept", (ws:recv()))
      end)

      it("answers a close while nobody receives", function()
        local ws, peer <close> = open { close_timeout = "200ms" }
        peer:send(CLOSE, code(1001))
        reads(peer, CLOSE, code(1001))
        assert.same({ nil, "closed", 1001 }, { ws:send "x" })
      end)

      it("finds a peer that takes nothing", function()
        local ws, _ <close> = open({ ping = "30ms" }, sockets.narrow)
        local block = ("x"):rep(1 << 20)
        repeat
          local sent, reason, why = ws:send(block)
          assert.is_true(sent or reason == "closed" and why == 1006)
        until not sent
      end)
    end)

    describe("under back-pressure", function()
      local block = ("0123456789abcdef"):rep(12 << 16) -- More than the kernel's buffers hold.

      local function begin_block(ws)
        return sockets.begin(ws.send, ws, block, "binary")
      end

      --- Takes frames up to the next pong or text, without unmasking them. Returns their count.
      local function count_blocks(peer)
        local size = #frames.make(BINARY, block, not peer.is_client) - 1
        for count = 0, math.huge do
          local first = peer.conn:read(1):byte()
          if first ~= BINARY then
            return count, first
          end
          assert(peer.conn:read(size))
        end
      end

      it("blocks the sender but not the receiver, and owes the pong until there is room", function()
        local ws, peer <close> = open(nil, sockets.narrow)
        local send = begin_block(ws)
        peer.conn:write(sequence(PING, "p", TEXT, "heard")(peer))
        assert.equal("heard", (ws:recv()))
        assert.is_nil(gmp.select { send:done(), default = true })
        assert.same({ 1, PONG }, { count_blocks(peer) })
        assert.is_true(send:wait())
      end)

      it("finishes a canceled message that has begun, and sends none that has not", function()
        local ws, peer <close> = open(nil, sockets.narrow)
        local send = begin_block(ws)
        assert(net.wait(peer.conn:fd(), "r"))
        send:close()
        for _ = 1, 3 do
          assert.is_false((gmp.timeout("1ms", ws.send, ws, block, "binary")))
        end
        local last = gmp.task(ws.send, ws, "last")
        assert.same({ 1, TEXT }, { count_blocks(peer) })
        assert.is_true(last:wait())
      end)

      it("reads only so far ahead of a receiver that has stopped", function()
        local ws, peer <close> = open({ close_timeout = "40ms" }, sockets.narrow)
        local frame, count = peer:frame(BINARY, block:sub(1, 20000)), 0
        peer.conn:settimeout "100ms"
        while peer.conn:write(frame) do
          count = count + 1
          assert.is_true(count < 1000)
        end
        for _ = 1, count do
          assert.is_true(ws:recv() == block:sub(1, 20000))
        end
      end)

      it("owes only so many pongs to a peer that never reads", function()
        local ws, peer <close> = open(nil, sockets.narrow)
        local send = begin_block(ws)
        local pings = peer:frame(PING, ("p"):rep(125)):rep(1000)
        local _ <close> = gmp.task(peer.conn.write, peer.conn, pings, peer:frame(TEXT, "end"))
        assert.equal("end", (ws:recv()))
        local last = gmp.task(ws.send, ws, "last")
        assert(peer.conn:read(#frames.make(BINARY, block, not peer.is_client)))
        local pongs = 0
        while peer:read() == PONG do
          pongs = pongs + 1
        end
        assert.is_true(pongs > 0 and pongs < 200)
        assert.is_true(send:wait() and last:wait())
      end)
    end)
  end)
end

describe("a client's frames", function()
  it("each have a mask of their own", function()
    local ws, peer <close> = frames.sides.client()
    local keys = {}
    for _ = 1, 4 do
      ws:send "x"
      keys[select(3, peer:read())] = true
    end
    assert.equal(4, require("pl.tablex").size(keys))
  end)
end)

for name, secure in pairs { ["in the clear"] = false, ["over TLS"] = true } do
  describe("both sides " .. name, function()
    local function serve(handler, options)
      options = options or {}
      options.tls = secure and certificates.get "server" or nil
      return frames.serve(handler, options)
    end

    local function dial(server)
      return assert(websocket.dial(server.url, { tls = certificates.trusting() }))
    end

    it("let one goroutine send while another receives, however much", function()
      local server <close> = serve(frames.echo)
      local ws <close> = dial(server)
      local noise = sockets.noise(1 << 20)
      local sender <close> = gmp.task(function()
        for i = 1, 40 do
          assert(ws:send(noise:sub(1, i * i * 650), "binary"))
        end
      end)
      for i = 1, 40 do
        assert.is_true(ws:recv() == noise:sub(1, i * i * 650))
      end
      sender:wait()
    end)

    it("let siblings run beside a sender that never has to wait", function()
      local pool <close> = gmp.pool()
      local server <close> = serve(function(request)
        local ws = assert(websocket.accept(request))
        repeat
        until not ws:recv()
      end, { pool = pool })
      local ws <close> = dial(server)
      local has_run = false
      gmp.go(function()
        has_run = true
      end)
      repeat
        assert(ws:send "")
      until has_run
    end)

    it("cross heaps, where several send at once", function()
      local pool <close> = gmp.pool()
      local server <close> = serve(frames.echo, { pool = pool })
      local ws <close> = dial(server)
      local function send_all(sender)
        for i = 1, 300 do
          assert(ws:send(("%d %d %s"):format(sender, i, ("x"):rep(i * 20))))
        end
      end
      local senders <close> = gmp.group()
      for sender = 1, 3 do
        senders:go(gmp.offload, send_all, sender)
      end
      local same, counts = gmp.offload(function()
        local last = { 0, 0, 0 }
        for _ = 1, 900 do
          local sender, i, padding = ws:recv():match "^(%d) (%d+) (x*)$"
          sender, i = tonumber(sender), tonumber(i)
          assert(i == last[sender] + 1 and #padding == i * 20)
          last[sender] = i
        end
        return ws, last
      end)
      senders:wait()
      assert.same({ 300, 300, 300 }, counts)
      assert.equal(ws, same)
    end)

    it("close when the handler ends, with a code that says how", function()
      local server <close> = serve(function(request)
        local ws = assert(websocket.accept(request))
        gmp.offload(ws.send, ws, "from another heap")
        return ws:recv() == "wait" and ws:send "waiting" and gmp.sleep(math.huge)
      end)
      local ws, other = dial(server), dial(server)
      assert(ws:send "return" and other:send "wait")
      assert.equal("from another heap", (ws:recv()))
      assert.same({ nil, "closed", 1000 }, { ws:recv() })
      assert(other:recv() and other:recv())
      server:close()
      assert.same({ nil, "closed", 1001 }, { other:recv() })
    end)
  end)
end

describe("a process with WebSockets", function()
  it("reports a handler's error, and tells the client only 1011", function()
    local result = support.run [[
      local frames, websocket = require "spec.support.frames", require "gmp.websocket"
      local server <close> = frames.serve(function(request)
        websocket.accept(request)
        error "secret"
      end)
      local ws = assert(websocket.dial(server.url))
      print(select(3, ws:recv()), ws:reason())]]
    assert.equal("1011\tnil\n", result.stdout)
    assert.matches("secret", result.stderr)
  end)

  it("ends while they are open, and while goroutines wait on them", function()
    support.check [[
      local frames, websocket = require "spec.support.frames", require "gmp.websocket"
      local server = frames.serve(frames.echo)
      local ws = assert(websocket.dial(server.url, { ping = "40ms" }))
      gmp.spawn(function() repeat until not ws:send(("x"):rep(1 << 20)) end)
      gmp.go(ws.close, assert(websocket.dial(server.url)))
      assert(ws:recv())]]
  end)

  it("closes the connection of one that is dropped", function()
    local peer <close> = select(2, frames.sides.client())
    collectgarbage()
    collectgarbage()
    collectgarbage()
    assert.is_nil(peer:read())
  end)
end)
