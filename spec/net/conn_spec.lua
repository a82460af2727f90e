-- Every kind of connection has the same methods, so each of these specs runs on all of them.
local certificates = require "spec.support.certificates"
local gmp = require "gmp"
local sockets = require "spec.support.sockets"
local support = require "spec.support"

local begin, narrow, noise = sockets.begin, sockets.narrow, sockets.noise
local MEBIBYTE = 1 << 20

local kinds = {
  TCP = sockets.pair,
  unix = function(options)
    return sockets.pair(options, "unix", sockets.unix_address())
  end,
  TLS = function(options)
    return certificates.secure(sockets.pair(options))
  end,
}

for kind, pair in pairs(kinds) do
  describe("a " .. kind .. " connection" .. sockets.tag(kind), function()
    local near, far

    before_each(function()
      near, far = pair(narrow)
    end)

    after_each(function()
      near:close()
      far:close()
    end)

    it("reads in every format", function()
      assert.is_true(near:write("one\r\ntwo\n\nthree\r\n", 12, 3.5, "a\0b<>c", "rest"))
      assert.is_true(near:shutdown())
      assert.same({ "one", "two", "" }, { far:read "l", far:read(), far:read "*l" })
      assert.same({ "three\r\n", "", "123.5" }, { far:read "L", far:read(0), far:read(5) })
      assert.same({ "a\0b", "c", "rest" }, { far:read_until "<>", far:recv(1), far:read "a" })
      assert.same({ nil, "eof" }, { far:recv() })
      assert.same({ "" }, { far:read "a" })
    end)

    it("goes on reading after its own shutdown", function()
      near:shutdown()
      assert.same({ nil, "eof" }, { far:read(1) })
      far:write "still here\n"
      assert.equal("still here", near:read())
      assert.same({ nil, "Broken pipe", 32, 0 }, { near:write "x" })
    end)

    it("loses no byte to a timeout in the middle of a line", function()
      near:write "half a "
      far:settimeout "5ms"
      assert.same({ nil, "timeout" }, { far:read "l" })
      far:settimeout(nil)
      near:write "line\r\n"
      assert.equal("half a line", far:read "l")
    end)

    it("loses no byte to cancellation", function()
      near:write "abc"
      assert.same({ false, "timeout" }, { gmp.timeout(0.005, far.read, far, 6) })
      near:write "def"
      assert.equal("abcdef", far:read(6))
    end)

    it("keeps an unfinished last line", function()
      near:write "no newline"
      near:close()
      assert.same({ nil, "eof" }, { far:read "l" })
      assert.equal("no newline", far:read "a")
    end)

    -- Returns what the writer's kernel took while nobody read.
    local function fill(conn)
      local data = noise(MEBIBYTE)
      conn:settimeout(0)
      return data:sub(1, (select(3, conn:write(data))))
    end

    it("delivers what it wrote if it is closed with input unread", function()
      far:write "unread"
      local written = fill(near)
      near:close()
      assert.is_true(assert(far:read "a") == written)
    end)

    it("delivers what it wrote if input comes after the close", function()
      local written = fill(near)
      near:close()
      far:write "too late"
      assert.is_true(assert(far:read "a") == written)
    end)

    it("delivers what it wrote to a peer that first writes all it has", function()
      local written = fill(near)
      near:close()
      far:write(noise(MEBIBYTE // 4))
      assert.is_true(assert(far:read "a") == written)
    end)

    it("delivers what it wrote if the collector closes it", function()
      local written, peer = gmp.run(function()
        local conn, peer = pair(narrow)
        peer:write "unread"
        return fill(conn), peer
      end)
      collectgarbage()
      collectgarbage()
      assert.is_true(assert(peer:read "a") == written)
      peer:close()
    end)

    describe("on which a request is canceled", function()
      local refusal = { nil, "the reply to a canceled request is unread", 0 }

      local function ask(conn)
        assert(conn:write "request\n")
        return conn:read()
      end

      --- Runs `fn` until a timeout, which comes when it reads from `conn`.
      local function expire(fn, conn)
        repeat
          local before = conn:written()
          assert.is_false((gmp.timeout(0.005, fn, conn)))
        until conn:written() > before
      end

      it("refuses writes until something has been read", function()
        expire(ask, near)
        far:write "reply\n"
        assert.same(refusal, { near:write "next\n" })
        assert.equal("", near:read(0))
        assert.same(refusal, { near:write "next\n" })
        assert.equal("reply", near:read())
        assert.is_true(near:write "next\n")
        assert.same({ "request", "next" }, { far:read(), far:read() })
      end)

      it("refuses after a task is canceled, though others wrote meanwhile", function()
        local task = begin(ask, near)
        assert.equal("request", far:read())
        assert.is_true(near:write "ping\n")
        task:close()
        assert.same(refusal, { near:write "next\n" })
      end)

      for name, write in pairs {
        ["an inner timeout"] = function(conn)
          gmp.timeout(0.004, conn.write, conn, "request\n")
        end,
        ["a shield"] = function(conn)
          gmp.shield(conn.write, conn, "request\n")
        end,
      } do
        it("refuses if the request was written inside " .. name, function()
          expire(function(conn)
            write(conn)
            coroutine.wrap(conn.read)(conn)
          end, near)
          assert.same(refusal, { near:write "next\n" })
        end)
      end

      it("refuses in every heap", function()
        local group = gmp.group()
        group:spawn(function(conn)
          conn:write "request\n"
          conn:read()
        end, near)
        assert.equal("request", far:read())
        group:cancel()
        pcall(group.wait, group)
        assert.same(refusal, { near:write "next\n" })
        assert.same(refusal, { sockets.elsewhere(near, "write") })
      end)

      it("goes on if it was accepted", function()
        expire(ask, far)
        assert.is_true(far:write "next\n")
      end)

      it("goes on if the writer is left to expect the reply", function()
        assert.is_true(near:write "outside the scope\n")
        assert.is_false((gmp.timeout(0.001, near.read, near)))
        assert.is_true((select(2, gmp.timeout(10, near.write, near, "in an earlier scope\n"))))
        assert.is_false((gmp.timeout(0.001, near.read, near)))
        assert.is_true(near:write "in another goroutine\n")
        begin(near.read, near):close()
        near:settimeout(0.001, false)
        assert.same({ nil, "timeout" }, { ask(near) })
        assert.is_true(near:write "next\n")
      end)
    end)

    it("sees data and the end when they arrive together", function()
      local reader = begin(function()
        return far:recv(), far:recv()
      end)
      near:write "last words"
      near:close()
      assert.same({ "last words", nil, "eof" }, { reader:wait() })
    end)

    it("finds a delimiter that arrives a byte at a time", function()
      far:settimeout(0)
      for byte in ("a\r\n\rb\r\n\r"):gmatch "." do
        near:write(byte)
        assert.same({ nil, "timeout" }, { far:read_until "\r\n\r\n" })
      end
      far:settimeout(nil)
      near:write "\n"
      assert.equal("a\r\n\rb", far:read_until "\r\n\r\n")
    end)

    it("finds every delimiter after reads for another have timed out", function()
      near:write "a;b,c"
      assert.equal("a", far:read(1))
      far:settimeout(0)
      assert.same({ nil, "timeout" }, { far:read "l" })
      assert.equal("", far:read_until ";")
      assert.same({ nil, "timeout" }, { far:read_until ",," })
      assert.equal("b", far:read_until ",")
      assert.same({ nil, "timeout" }, { far:read "l" })
      assert.equal("c", far:recv())
      far:settimeout(nil)
      near:write "\n"
      assert.equal("", far:read "l")
    end)

    it("refuses an endless line, and keeps what it read", function()
      far:setlimit(100000)
      local writer <close> = gmp.task(near.write, near, ("x"):rep(4 * MEBIBYTE))
      assert.same({ nil, "too long" }, { far:read "l" })
      assert.same({ nil, "too long" }, { far:read "a" })
      assert.same({ nil, "too long" }, { far:read(100001) })
      assert.is_true(near:written() < MEBIBYTE)
      assert.equal(("x"):rep(100000), far:read(100000))
      writer:cancel()
    end)

    it("takes exactly as much as its limit", function()
      far:setlimit(4)
      near:write "abc\nabcd\n"
      near:shutdown()
      assert.same({ "abc", nil, "too long" }, { far:read(), far:read() })
      assert.same({ "a", "bcd\n" }, { far:read(1), far:read "a" })
    end)

    it("carries megabytes both ways at once", function()
      local data = noise(2 * MEBIBYTE)
      local group <close> = gmp.group()
      group:go(near.write, near, data:sub(1, 10), "", data:sub(11))
      group:go(far.write, far, data)
      local back = group:go(near.read, near, #data)
      assert.is_true(far:read(#data) == data)
      assert.is_true(back:wait() == data)
    end)

    it("times out, gets more and is closed, each straight after a large read", function()
      local sender, receiver = pair()
      local _ <close> = sender
      local chunk = noise(48 * 1024)
      local function read_after_chunk(meanwhile)
        gmp.go(sender.write, sender, chunk)
        assert(receiver:read(#chunk) == chunk)
        local _ <close> = gmp.task(meanwhile)
        return receiver:read()
      end
      assert.same({ "more" }, {
        read_after_chunk(function()
          gmp.offload(sender.write, sender, "more\n")
        end),
      })
      gmp.go(sender.write, sender, chunk)
      assert(receiver:read(#chunk) == chunk)
      assert.is_false((gmp.timeout("1ms", receiver.read, receiver)))
      assert.same(
        { nil, "closed" },
        { read_after_chunk(function()
          gmp.offload(receiver.close, receiver)
        end) }
      )
    end)

    it("writes any number of arguments", function()
      local digits = {}
      for i = 1, 1000 do
        digits[i] = i % 10
      end
      near:write(table.unpack(digits))
      assert.equal(table.concat(digits), far:read(1000))
    end)

    it("keeps each write whole, and serves writers and readers in order", function()
      local group <close> = gmp.group()
      local readers, size = {}, 200000
      for i = 1, 4 do
        group:go(near.write, near, tostring(i):rep(size), "\n")
        readers[i] = group:go(far.read, far)
      end
      for i = 1, 4 do
        assert.is_true(readers[i]:wait() == tostring(i):rep(size))
      end
    end)

    it("keeps each write whole between heaps", function()
      local group <close> = gmp.group()
      for i = 1, 3 do
        group:spawn(function(conn)
          for _ = 1, 5 do
            assert(conn:write(tostring(i):rep(100000), "\n"))
          end
        end, near)
      end
      for _ = 1, 15 do
        local line = far:read()
        assert.is_true(line == line:sub(1, 1):rep(100000))
      end
    end)

    it("says how far a write got, and can go on from there", function()
      local data = noise(2 * MEBIBYTE)
      near:settimeout(nil, 0.01)
      local ok, reason, count = near:write(data)
      assert.same({ nil, "timeout" }, { ok, reason })
      assert.is_true(count > 0 and count < MEBIBYTE)
      assert.equal(count, near:written())
      near:settimeout(nil)
      local reader = gmp.task(far.read, far, count + 3)
      assert.is_true(near:write "end")
      assert.is_true(reader:wait() == data:sub(1, count) .. "end")
    end)

    it("times out in the queue behind another reader", function()
      local first = begin(far.read, far)
      far:settimeout(0.005)
      assert.same({ nil, "timeout" }, { far:read() })
      near:write "mine\n"
      assert.equal("mine", first:wait())
    end)

    it("wakes readers and writers when it is closed", function()
      local tasks = { begin(near.read, near), begin(near.read, near) }
      tasks[3], tasks[4] = begin(near.write, near, noise(MEBIBYTE)), begin(near.write, near, "x")
      sockets.elsewhere(near, "close")
      for _, task in ipairs(tasks) do
        assert.same({ nil, "closed" }, { table.unpack({ task:wait() }, 1, 2) })
      end
      assert.same({ nil, "closed", 0 }, { near:write "x" })
      assert.is_true(near:close())
    end)

    it("wakes a reader in another heap when it is closed", function()
      local group <close> = gmp.group()
      local reader = group:spawn(function(conn)
        gmp.go(conn.write, conn, "reading\n")
        return conn:read()
      end, near)
      assert.equal("reading", far:read())
      near:close()
      assert.same({ nil, "closed" }, { reader:wait() })
    end)

    it("can be read by turns from the main heap and others", function()
      local function exchange(conn, peer, n)
        gmp.go(peer.write, peer, n, "\n")
        return tonumber(conn:read())
      end
      for n = 1, 20 do
        assert.equal(n, (n % 2 == 0 and gmp.run or gmp.offload)(exchange, far, near, n))
      end
    end)

    it("blocks under a C frame", function()
      gmp.go(near.write, near, "b\n")
      local text = ("a"):gsub(".", function()
        return far:read()
      end)
      assert.equal("b", text)
    end)

    it("names a bad argument", function()
      local function refuses(why, method, ...)
        assert.matches(why, select(2, pcall(near[method], near, ...)), 1, true)
      end
      refuses("invalid format", "read", "n")
      refuses("must not be negative", "read", -1)
      refuses("must not be empty", "read_until", "")
      refuses("must be positive", "recv", 0)
      refuses("must be positive", "setlimit", 0)
      refuses("string expected, got table", "write", "nothing is sent", {})
      assert.equal(0, near:written())
    end)
  end)
end

describe("two timeouts with one deadline", function()
  it("are not taken for one scope that wrote and read", function()
    support.check [[
      local near, far = require("spec.support.sockets").pair()
      gmp.config { clock = "manual" }
      assert(gmp.timeout(1, near.write, near, "request\n"))
      gmp.go(gmp.advance, 1)
      assert(not gmp.timeout(1, near.read, near) and near:write "ping\n")
    ]]
  end)
end)

describe("a peer that keeps up", function()
  it("does not let a writer starve its siblings", function()
    support.check [[
      local near, far = require("spec.support.sockets").pair()
      gmp.spawn(function(conn) while conn:recv() do end end, far)
      local state = {}
      gmp.go(function()
        gmp.go(function() state.stop = true end)
        while not state.stop and near:written() < 1 << 19 do near:write "x" end
        state.written = near:written()
      end)
      repeat gmp.sleep(0.001) until state.written
      assert(state.written < 1 << 19)
    ]]
  end)
end)
