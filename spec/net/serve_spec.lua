local gmp = require "gmp"
local net = require "gmp.net"
local support = require "spec.support"

local function echo(conn, prefix)
  while true do
    local line = conn:read()
    if not line then
      return
    end
    conn:write(prefix or "", line, "\n")
  end
end

local function call(listener, line)
  local conn = assert(net.dial("tcp", listener:addr()))
  conn:write(line, "\n")
  return conn, conn:read()
end

for _, where in ipairs { "beside its caller", "in a pool" } do
  describe("net.serve " .. where, function()
    local listener, pool

    before_each(function()
      listener = assert(net.listen("tcp", "127.0.0.1:0"))
      pool = where == "in a pool" and gmp.pool { size = 2 } or nil
    end)

    after_each(function()
      listener:close()
      local _ <close> = pool
    end)

    it("tells its handlers when the listener closes, and waits for them", function()
      local server = gmp.task(net.serve, listener, function(conn)
        conn:write(conn:read(), " ", select(2, conn:draining():recv(0)), "\n")
        gmp.select { conn:draining() }
        echo(conn, "draining: ")
      end, { pool = pool, drain = "1h" })
      local conn, reply = call(listener, "open:")
      assert.equal("open: timeout", reply)
      listener:close()
      conn:write "last\n"
      assert.equal("draining: last", conn:read())
      assert.equal("timeout", select(2, conn:draining():recv(0))) -- The client's end.
      conn:close()
      assert.same({ true }, { server:wait() })
    end)

    it("cancels the handlers that outlast the drain, even when it is at its limit", function()
      local limited <close> = pool and gmp.pool { size = 2, limit = 2 }
      local options = { pool = limited, limit = not pool and 2 or nil, drain = "2ms" }
      local server = gmp.task(net.serve, listener, echo, options)
      local first <close>, second = call(listener, "one"), call(listener, "two")
      listener:close()
      assert.same({ true }, { server:wait() })
      assert.is_nil((first:read()))
      assert.is_nil((second:read()))
      second:close()
    end)

    it("passes its context on, and lets no handler close the others' channel", function()
      local server <close> = gmp.with({ id = 7 }, gmp.task, net.serve, listener, function(conn)
        local draining <close> = conn:draining()
        conn:write(conn:read(), gmp.context().id, tostring((pcall(draining.close, draining))))
        conn:write(select(2, draining:recv(0)), "\n")
      end, { pool = pool })
      for _ = 1, 2 do
        local conn <close>, reply = call(listener, "id ")
        assert.equal("id 7falsetimeout", reply)
        assert.is_nil((conn:read()))
      end
      assert.is_nil(server:traceback())
    end)

    it("serves hundreds at once, with its arguments", function()
      local server = gmp.task(net.serve, listener, echo, { pool = pool, args = { "> " } })
      local conns = {}
      for i = 1, 300 do
        local conn, reply = call(listener, i)
        assert.equal("> " .. i, reply)
        conns[i] = conn
      end
      for i, conn in ipairs(conns) do
        conn:write(-i, "\n")
        assert.equal("> " .. -i, conn:read())
        conn:close()
      end
      listener:close()
      assert.same({ true }, { server:wait() })
    end)

    it("closes each connection after its handler, however that ends", function()
      local _ <close> = gmp.task(net.serve, listener, function(conn)
        if conn:read() == "exit" then
          gmp.exit()
        end
      end, { pool = pool })
      for i = 1, 150 do
        local conn, _, reason = call(listener, i % 2 == 0 and "exit" or "return")
        conn:close()
        assert.equal("eof", reason)
      end
    end)

    it("returns only after the handlers", function()
      local server = gmp.task(net.serve, listener, echo, { pool = pool })
      local conn = call(listener, "first")
      listener:close()
      conn:write "second\n"
      assert.equal("second", conn:read())
      assert.same({ nil, "timeout" }, { server:done():recv(0) })
      conn:close()
      assert.is_true(server:wait())
    end)

    it("cancels its handlers, and nothing else, when it is canceled", function()
      local gate = gmp.chan()
      local bystander = (pool or gmp.group()):go(function()
        return gate:recv()
      end)
      local server = gmp.task(net.serve, listener, echo, { pool = pool })
      local conn <close> = call(listener, "hello")
      server:cancel()
      assert.is_true(gmp.canceled(select(2, pcall(server.wait, server))))
      assert.same({ nil, "eof" }, { conn:read() })
      gate:send "unharmed"
      assert.equal("unharmed", bystander:wait())
    end)

    it("reports a handler's error, and goes on", function()
      local result = support.run(([[
        local listener = assert(gmp.net.listen("tcp", "127.0.0.1:0"))
        local server = gmp.task(gmp.net.serve, listener, function(conn)
          conn:write(assert(tonumber(conn:read()), "not a number") + 1)
        end, { pool = %s })
        for _, line in ipairs { "x\n", "1\n" } do
          local conn <close> = gmp.net.dial("tcp", listener:addr())
          conn:write(line)
          print(conn:read "a")
        end
        listener:close()
        assert(server:wait())
      ]]):format(pool and "gmp.pool()" or "nil"))
      assert.same({ 0, "\n2\n" }, { result.status, result.stdout })
      assert.matches(":3: not a number.*stack traceback", result.stderr)
    end)

    it("accepts no more than its limit", function()
      local limited <close> = pool and gmp.pool { limit = 1 }
      local _ <close> =
        gmp.task(net.serve, listener, echo, { pool = limited, limit = not pool and 1 or nil })
      local first = call(listener, "first")
      local second <close> = assert(net.dial("tcp", listener:addr()))
      second:write "second\n"
      assert.is_false(gmp.timeout(0.01, second.read, second))
      first:close()
      assert.equal("second", second:read())
    end)
  end)
end

describe("net.serve", function()
  it("returns when its listener closes, though its pool was full from the start", function()
    local listener = assert(net.listen("tcp", "127.0.0.1:0"))
    local pool <close> = gmp.pool { size = 1, limit = 1 }
    local _ <close> = pool:go(gmp.sleep, "1h")
    local server <close> = gmp.task(net.serve, listener, echo, { pool = pool })
    gmp.yield()
    listener:close()
    assert.same({ true, true }, { gmp.timeout(support.timeout, server.wait, server) })
  end)

  it("gives a listener a channel that closes with it, and with nothing else", function()
    local listener = assert(net.listen("tcp", "127.0.0.1:0"))
    local draining = listener:draining()
    assert.is_false((pcall(draining.close, draining)))
    assert.same({ nil, "timeout" }, { draining:recv(0) })
    listener:close()
    assert.same({ nil, "closed" }, { draining:recv(0) })
    assert.same({ nil, "closed" }, { listener:draining():recv(0) })
  end)

  it("refuses misuse before the first connection", function()
    local listener <close> = assert(net.listen("tcp", "127.0.0.1:0"))
    local pool <close> = gmp.pool { size = 1 }
    local function refuses(why, ...)
      assert.matches(why, select(2, pcall(net.serve, ...)), 1, true)
    end
    refuses("gmp.listener expected", ":8080", echo)
    refuses("function expected", listener)
    refuses("unknown option 'pol'", listener, echo, { pol = pool })
    refuses("must be a gmp.pool", listener, echo, { pool = 4 })
    refuses(
      "send args[2] to",
      listener,
      echo,
      { pool = pool, args = { 1, coroutine.create(echo) } }
    )
    local shared = {}
    local function sharing()
      return shared
    end
    refuses("cannot send the function 'handler' at", listener, sharing, { pool = pool })
    refuses("captures the table 'shared'", listener, sharing, { pool = pool })
    refuses("list it in the server's 'args'", listener, sharing, { pool = pool })
    refuses("the function 'args[1]' at", listener, echo, { pool = pool, args = { sharing } })
  end)
end)
