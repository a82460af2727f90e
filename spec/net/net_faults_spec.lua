-- What goes wrong for servers in the field. Each spec has a process of its own.
local support = require "spec.support"

local function check(source)
  local modules =
    'local net, sockets, system = gmp.net, require "spec.support.sockets", require "system_calls"'
  return support.check(modules .. source)
end

describe("a connection", function()
  it("gives an error, not SIGPIPE, for a write to a dead peer #posix", function()
    check [[
      system.heed_sigpipe()
      local near, far = sockets.pair()
      far:close()
      local errno
      repeat errno = select(3, near:write "x") until errno == 32
      assert(select(3, near:write("x", "y")) == 32)
      assert(system.heed_sigpipe(), "the handler has changed")
    ]]
  end)

  it("gives an error for a write to a dead peer #windows", function()
    check [[
      local near, far = sockets.pair()
      far:close()
      local ok, reason
      repeat ok, reason = near:write "x" until not ok
      assert(reason == "Connection reset by peer" or reason == "Broken pipe", reason)
    ]]
  end)

  it("never passes a reset off as a clean end", function()
    if support.windows then
      return pending "Wine ends a stream in order before it resets it"
    end
    check [[
      local listener <close> = assert(net.listen("tcp", "127.0.0.1:0"))
      local far = assert(require("socket").connect(listener:addr():match "(.*):(%d+)"))
      local near = assert(listener:accept())
      assert(far:send "the first half" and near:read(1) == "t")
      assert(far:setoption("linger", { on = true, timeout = 0 }) and far:close())
      for _ = 1, 2 do
        local data, reason = near:read "a"
        assert(data == nil and reason == "Connection reset by peer", reason)
      end
      assert(near:recv() == "he first half")
    ]]
  end)

  it("reads on past urgent data", function()
    check [[
      local near, far = sockets.pair()
      local reader = sockets.begin(far.read, far)
      near:write "before "
      assert(system.send_urgent(near:fd()))
      near:write "after\n"
      assert(reader:wait() == "before after")
    ]]
  end)

  it("gets no event meant for an earlier owner of its number #posix", function()
    check [[
      local listener = assert(net.listen("tcp", "127.0.0.1:0"))
      for _ = 1, 50 do
        local old_peer = net.dial("tcp", listener:addr())
        local new_peer = net.dial("tcp", listener:addr())
        local old = listener:accept()
        local old_reader, number = sockets.begin(old.read, old), old:fd()
        system.duplicate(number) -- As a child process would, this keeps the old socket alive.
        old_peer:write "stale\n"
        old:close()
        local new = listener:accept()
        assert(new:fd() == number)
        local new_reader = sockets.begin(new.read, new)
        old_peer:close()
        assert(select(2, old_reader:wait()) == "closed")
        new_peer:write "fresh\n"
        assert(new_reader:wait() == "fresh")
        new:close()
        new_peer:close()
      end
    ]]
  end)

  it("may be closed while another thread uses it", function()
    check [[
      local pool <close> = gmp.pool { size = 2 }
      local function echo(conn)
        while true do
          local data, reason = conn:recv()
          if data then data, reason = conn:write(data) end
          if not data then return reason end
        end
      end
      for round = 1, 200 do
        local near, far = sockets.pair()
        local task = pool:go(echo, far)
        for _ = 1, round % 3 do assert(near:write "ping\n" and near:read() == "ping") end
        near:write "x"
        far:close()
        assert(task:wait() == "closed")
        near:close()
      end
    ]]
  end)

  it("loses neither bytes nor its turn when a read runs out of memory", function()
    check [[
      gmp.config { heap_limit = 1 << 20 }
      local near, far = sockets.pair()
      local data = sockets.noise(2 << 20)
      gmp.go(near.write, near, data)
      local ok, message = gmp.offload(function() return pcall(far.read, far, 2 << 20) end)
      assert(not ok and message:find "not enough memory", message)
      assert(far:read(2 << 20) == data)
    ]]
  end)

  it("is closed once nobody holds it", function()
    check [[
      local near = sockets.pair()
      collectgarbage()
      assert(select(2, near:read()) == "eof")

      local listener = assert(net.listen("tcp", "127.0.0.1:0"))
      near = net.dial("tcp", listener:addr())
      gmp.spawn(function() listener:accept() end)
      assert(select(2, near:read()) == "eof")
    ]]
  end)

  it("is collected when a dial would otherwise lack a descriptor #posix", function()
    check [[
      assert(system.limit_descriptors(64))
      local listener = assert(net.listen("tcp", "127.0.0.1:0"))
      collectgarbage "stop"
      for _ = 1, 200 do assert(net.dial("tcp", listener:addr())) end
    ]]
  end)

  it("holds few descriptors in a loop that closes before its peer has read #posix", function()
    check [[
      assert(system.limit_descriptors(32))
      local listener = assert(net.listen("tcp", "127.0.0.1:0", { receive_buffer = 4096 }))
      local data = ("x"):rep(20000)
      for _ = 1, 300 do
        local near = assert(net.dial("tcp", listener:addr(), { send_buffer = 65536 }))
        local far <close> = assert(listener:accept())
        assert(near:write(data) and near:close() and far:read "a" == data)
      end
    ]]
  end)

  it("is of no use to the child of a fork, and stays the parent's #posix", function()
    check [[
      local near, far = sockets.pair()
      local path = os.tmpname()
      os.remove(path)
      local listener <close> = assert(net.listen("unix", path))
      local reader = sockets.begin(far.read, far)
      assert(system.in_child(function()
        local function refused(...) assert(select(2, pcall(...)):find "fork") end
        refused(near.write, near, "from the child\n")
        refused(listener.accept, listener)
        refused(net.listen, "tcp", "127.0.0.1:0")
        far:close()
        listener:close()
      end))
      near:write "from the parent\n"
      assert(reader:wait() == "from the parent")
      assert(net.dial("unix", path))
    ]]
  end)
end)

describe("out of descriptors #posix", function()
  local exhaust = [[
    local listener = assert(net.listen("tcp", "127.0.0.1:0"))
    local client = assert(net.dial("tcp", listener:addr()))
    assert(system.limit_descriptors(64))
    local hoard = {}
    repeat
      local file = io.open "/dev/null"
      hoard[#hoard + 1] = file
    until not file
    local function relent() for _, file in ipairs(hoard) do file:close() end end
  ]]

  it("a loop around accept does not spin", function()
    check(exhaust .. [[
      local start = gmp.now()
      for _ = 1, 5 do assert(select(3, listener:accept()) == 24) end
      assert(gmp.now() - start >= 0.07)
      relent()
      assert(listener:accept():peer() == client:addr())
    ]])
  end)

  it("net.serve waits, and recovers", function()
    check(exhaust .. [[
      local server = gmp.task(net.serve, listener, function(conn) conn:write "served\n" end)
      client:settimeout(0.05)
      assert(select(2, client:read()) == "timeout")
      relent()
      client:settimeout(nil)
      assert(client:read() == "served")
      listener:close()
      assert(server:wait())
    ]])
  end)
end)

describe("deadlock detection", function()
  it("counts a descriptor only while somebody waits for it", function()
    check [[
      local near, far = sockets.pair()
      far:settimeout(0.002)
      assert(select(2, far:read()) == "timeout")
      assert(select(2, sockets.elsewhere(far, "read")) == "timeout")
      far:settimeout(nil)
      assert(not gmp.timeout(0.002, far.read, far))
      local ok, message = pcall(function() gmp.chan():recv() end)
      assert(not ok and tostring(message):find "deadlock", message)
    ]]
  end)
end)

describe("a program that ends right after writing", function()
  for _, ending in ipairs { "return", "os.exit", "leave open" } do
    for _, protocol in ipairs { "TCP", "TLS" } do
      it(
        ("loses nothing over %s: %s"):format(protocol, ending)
          .. require("spec.support.sockets").tag(protocol),
        function()
          check(("; local ending, is_tls = %q, %s"):format(ending, protocol == "TLS") .. [[

          local certificates, support = require "spec.support.certificates", require "spec.support"
          local listener = assert(net.listen("tcp", "127.0.0.1:0", { receive_buffer = 4096 }))
          local child <close> = assert(gmp.process.start({
            support.lua, "spec/programs/last_words.lua", listener:addr(), ending,
            is_tls and certificates.get("ca").cert or nil }, { stderr = "inherit" }))
          local conn = assert(listener:accept())
          assert(not is_tls or gmp.tls.server(conn, certificates.get "server"))
          assert(child.stdout:read():find "^written" and conn:write "unread")
          assert(#assert(conn:read "a") == 100000)
          assert(child.stdout:read "a" == "")
        ]])
        end
      )
    end
  end
end)

describe("closing the state", function()
  it("stops goroutines that are blocked on sockets in every heap", function()
    check [[
      local started = gmp.chan(2)
      local function block()
        local sockets = require "spec.support.sockets"
        local near, far = sockets.pair(sockets.narrow)
        local listener = assert(gmp.net.listen("tcp", "127.0.0.1:0"))
        gmp.go(near.write, near, ("x"):rep(1 << 20))
        gmp.go(near.read, near)
        gmp.go(gmp.net.serve, listener, print)
        gmp.go(gmp.net.wait, near:fd(), "r")
        gmp.go(gmp.net.resolve, "localhost")
        far:read(1)
        started:send(true)
        gmp.chan():recv()
      end
      gmp.go(block)
      gmp.spawn(block)
      started:recv()
      started:recv()
    ]]
  end)
end)
