local gmp = require "gmp"
local lfs = require "lfs"
local net = require "gmp.net"
local sockets = require "spec.support.sockets"
local support = require "spec.support"
local system_error = require("probe").system_error

local begin = sockets.begin

local function refuses(why, fn, ...)
  local ok, message = pcall(fn, ...)
  assert.is_false(ok)
  assert.matches(why, message, 1, true)
end

local function port_of(socket)
  return socket:addr():match ":%d+$"
end

local ipv6_probe = net.listen("tcp", "[::1]:0")
local it_with_ipv6 = ipv6_probe and ipv6_probe:close() and it or pending

describe("a TCP listener", function()
  it("gives an address that can be dialed", function()
    local near <close>, far = sockets.pair()
    assert.matches("^127%.0%.0%.1:%d+$", near:addr())
    assert.same({ near:addr(), near:peer() }, { far:peer(), far:addr() })
    far:close()
    assert.equal(near:addr(), far:peer())
    assert.same({ nil, "closed" }, { far:addr() })
  end)

  it_with_ipv6("listens on IPv6", function()
    local near <close>, far = sockets.pair(nil, "tcp6", "[::1]:0")
    assert.matches("^%[::1%]:%d+$", far:peer())
    far:write "six\n"
    far:close()
    assert.equal("six", near:read())
  end)

  it("takes a name and a network as people type them", function()
    local listener <close> = assert(net.listen("TCP", " localhost:0\r\n"))
    local conn <close> = assert(net.dial("tcp", "LocalHost" .. port_of(listener)))
    local other <close> = assert(net.dial("tcp", port_of(listener)))
    assert.same({ listener:addr(), listener:addr() }, { conn:peer(), other:peer() })
  end)

  it("reports a port that is taken or vacant", function()
    local listener <close> = assert(net.listen("tcp", "127.0.0.1:0"))
    local taken, vacant = listener:addr(), sockets.vacant()
    assert.same({ system_error("EADDRINUSE", taken) }, { net.listen("tcp", taken) })
    assert.same({ system_error("ECONNREFUSED", vacant) }, { net.dial("tcp", vacant) })
  end)

  it("wakes its acceptors when closed from another heap, and frees the port at once", function()
    local listener = assert(net.listen("tcp", "127.0.0.1:0"))
    local address = listener:addr()
    local first, second = begin(listener.accept, listener), begin(listener.accept, listener)
    sockets.elsewhere(listener, "close")
    assert(net.listen("tcp", address)):close()
    assert.same({ nil, "closed" }, { first:wait() })
    assert.same({ nil, "closed" }, { second:wait() })
  end)

  it("loses no connection to a timeout or to cancellation", function()
    local listener <close> = assert(net.listen("tcp", "127.0.0.1:0"))
    assert.same({ nil, "timeout" }, { listener:accept(0) })
    assert.same({ nil, "timeout" }, { listener:accept "2ms" })
    assert.same({ false, "timeout" }, { gmp.timeout(0.002, listener.accept, listener) })
    local near <close> = assert(net.dial("tcp", listener:addr()))
    local far <close> = assert(listener:accept())
    assert.equal(near:addr(), far:peer())
  end)

  it("makes a dial time out while its backlog is full", function()
    local listener <close> = assert(net.listen("tcp", "127.0.0.1:0", { backlog = 1 }))
    local held = {}
    local reason
    repeat
      held[#held + 1], reason = net.dial("tcp", listener:addr(), { timeout = 0.02 })
    until reason or #held > 10
    assert.equal("timeout", reason)
    assert.same({ false, "timeout" }, { gmp.timeout(0.005, net.dial, "tcp", listener:addr()) })
  end)

  it("shares its port when asked to #posix", function()
    local first <close> = assert(net.listen("tcp", "127.0.0.1:0", { reuseport = true }))
    local second <close> = assert(net.listen("tcp", first:addr(), { reuseport = true }))
    assert.equal(first:addr(), second:addr())
  end)

  it("cannot share its port #windows", function()
    local _, reason = net.listen("tcp", "127.0.0.1:0", { reuseport = true })
    assert.equal("127.0.0.1:0: Not supported on Windows", reason)
  end)

  it("passes its options on to its connections", function()
    local system = require "system_calls"
    local function options_of(...)
      local near <close>, far = sockets.pair(...)
      local options = system.socket_options(far:fd())
      far:close()
      assert.same(options, system.socket_options(near:fd()))
      return options
    end
    local has_idle = not support.windows or nil -- Wine does not give it back.
    assert.same({ nodelay = 1, keepalive = 1, idle = has_idle and 30, cloexec = 1 }, options_of())
    assert.equal(0, options_of({ nodelay = false }).nodelay)
    assert.equal(0, options_of({ keepalive = false }).keepalive)
    assert.equal(has_idle and 90, options_of({ keepalive = "1m30s" }).idle)
  end)

  it("names a bad argument", function()
    refuses("#1 to 'gmp.net.listen' (invalid network", net.listen, "sctp", "127.0.0.1:0")
    refuses("it has no port", net.dial, "tcp", "localhost")
    refuses("nodely", net.listen, "tcp", "127.0.0.1:0", { nodely = true })
    refuses("'backlog' must be a positive", net.listen, "tcp", "127.0.0.1:0", { backlog = 0 })
    refuses("must be true or false", net.dial, "tcp", "127.0.0.1:1", { nodelay = "no" })
  end)
end)

describe("a unix listener #posix", function()
  local path

  before_each(function()
    path = os.tmpname()
    os.remove(path)
  end)

  it("makes its file, and removes it on close", function()
    local listener = assert(net.listen("unix", path))
    assert.same({ path, "socket" }, { listener:addr(), lfs.attributes(path, "mode") })
    local conn <close> = assert(net.dial("unix", path))
    assert.equal(path, conn:peer())
    listener:close()
    assert.is_nil(lfs.attributes(path))
  end)

  it("leaves a file that has replaced its own", function()
    local old = assert(net.listen("unix", path))
    os.remove(path)
    local _ <close> = assert(net.listen("unix", path))
    old:close()
    assert.equal("socket", lfs.attributes(path, "mode"))
  end)

  it("makes a dial wait for room in the backlog", function()
    local listener <close> = assert(net.listen("unix", path, { backlog = 1 }))
    local held = {}
    local reason
    repeat
      held[#held + 1], reason = net.dial("unix", path, { timeout = 0.005 })
    until reason or #held > 10
    assert.equal("timeout", reason)
    local waiting = begin(net.dial, "unix", path)
    listener:accept():close()
    assert(waiting:wait()):close()
  end)

  it("refuses a path that would be cut short", function()
    local long = path .. ("x"):rep(200)
    assert.same({ system_error("ENAMETOOLONG", long) }, { net.listen("unix", long) })
    refuses("zero byte", net.listen, "unix", path .. "\0x")
  end)
end)

describe("a UDP socket", function()
  it("keeps datagrams apart, and says who sent them", function()
    local a <close> = assert(net.udp "127.0.0.1:0")
    local b <close> = assert(net.udp "127.0.0.1:0")
    local large = sockets.noise(65507)
    local first = begin(b.recvfrom, b)
    for _, data in ipairs { "one", "", large } do
      assert.is_true(a:sendto(data, b:addr()))
    end
    assert.same({ "one", a:addr() }, { first:wait() })
    assert.same({ "", a:addr() }, { sockets.elsewhere(b, "recvfrom") })
    assert.is_true(b:recvfrom() == large)
    assert.is_true(b:sendto("by name", "localhost" .. port_of(a)))
    assert.equal("by name", (a:recvfrom()))
    assert.same({ system_error "EMSGSIZE" }, { a:sendto(large .. "x", b:addr()) })
  end)

  it("times out, and wakes when closed", function()
    local socket = assert(net.udp "127.0.0.1:0")
    assert.same({ nil, "timeout" }, { socket:recvfrom(0.002) })
    local reader = begin(socket.recvfrom, socket)
    socket:close()
    assert.same({ nil, "closed" }, { reader:wait() })
  end)
end)

describe("net.wait", function()
  it("wakes everyone who waits for another library's descriptor", function()
    local listener <close> = assert(net.listen("tcp", "127.0.0.1:0"))
    local foreign = assert(require("socket").connect(listener:addr():match "(.*):(.*)"))
    local far <close> = assert(listener:accept())
    local fd = foreign:getfd()
    assert.is_true(net.wait(fd, "w"))
    assert.same({ nil, "timeout" }, { net.wait(fd, "r", 0) })
    assert.same({ nil, "timeout" }, { net.wait(fd, "r", "2ms") })
    local first, second = begin(net.wait, fd, "r"), begin(net.wait, fd, "r")
    far:write "x"
    assert.same({ true, true }, { first:wait(), second:wait() })
    assert.is_true(net.wait(fd, "r"))
    assert.equal("x", foreign:receive(1))
    foreign:close()
    assert.same({ nil, "Bad file descriptor", 9 }, { net.wait(fd, "r") })
  end)
end)

describe("name resolution", function()
  -- That host's resolver knows only names under .test: see its source.
  local function with_mock(source)
    local prelude = "local gmp = require 'gmp'; local net = gmp.net; "
    local script <close> = support.temporary(prelude .. source)
    return support.succeeded(support.host("resolver", { args = { script.path } }))
  end

  it("lists a host's addresses", function()
    assert.is_truthy(require("pl.tablex").find(net.resolve "localhost", "127.0.0.1"))
    assert.same({ "::1" }, net.resolve "[0::1]")
  end)

  it("reports a name that does not exist", function()
    local output = with_mock [[print(net.dial("tcp", "missing.test:1"))]]
    assert.equal("nil\tmissing.test:1: no such host\n", output)
  end)

  it("delays only its caller, who can give up", function()
    with_mock [[
      local slow = gmp.task(net.resolve, "slow.test")
      assert(select(2, net.resolve("slow.test", 0.005)) == "timeout")
      assert(select(2, net.dial("tcp", "slow.test:1", { timeout = 0.005 })) == "timeout")
      assert(not gmp.timeout(0.005, net.resolve, "slow.test"))
      assert(#net.resolve "pair.test" == 2)
      assert(gmp.offload(tostring, 1) == "1")
      release_slow_lookups()
      assert(slow:wait()[1] == "127.0.0.1")
    ]]
  end)

  it("leaves threads for other work, however many lookups are stuck", function()
    with_mock [[
      gmp.config { max_threads = 8 }
      local group <close> = gmp.group()
      for _ = 1, 50 do group:go(function() assert(net.resolve "slow.test") end) end
      gmp.sleep(0.02)
      assert(gmp.offload(tostring, 1) == "1")
      release_slow_lookups()
    ]]
  end)

  it("tries the next address when one refuses", function()
    with_mock [[
      local listener = assert(net.listen("tcp", "127.0.0.1:0"))
      local conn = assert(net.dial("tcp", "pair.test" .. listener:addr():match ":.*"))
      assert(conn:peer() == listener:addr())
    ]]
  end)

  it("tries the next address when one is silent", function()
    with_mock [[
      local listener = assert(net.listen("tcp", "127.0.0.1:0"))
      local port = listener:addr():match ":.*"
      local silent, held = assert(net.listen("tcp", "127.0.0.2" .. port, { backlog = 1 })), {}
      repeat
        local conn = net.dial("tcp", silent:addr(), { timeout = 0.02 })
        held[#held + 1] = conn
      until not conn
      local conn = assert(net.dial("tcp", "pair.test" .. port, { timeout = 0.9 }))
      assert(conn:peer() == listener:addr())
    ]]
  end)
end)
