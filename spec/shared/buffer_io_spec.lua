-- Buffers in the calls that read and write.
local certificates = require "spec.support.certificates"
local gmp = require "gmp"
local sockets = require "spec.support.sockets"
local support = require "spec.support"
local tasks = require "spec.support.tasks"

local fs, net, process = gmp.fs, gmp.net, gmp.process

local transports = { TCP = sockets.pair }

function transports.Unix()
  return sockets.pair(nil, "unix", sockets.unix_address())
end

function transports.TLS()
  local near, far = sockets.pair()
  local server = gmp.task(gmp.tls.server, far, certificates.get "server")
  assert(gmp.tls.client(near, certificates.trusting { host = "localhost" }))
  return near, assert(server:wait())
end

for name, pair in pairs(transports) do
  describe(("a %s connection"):format(name) .. sockets.tag(name), function()
    local near, far
    before_each(function()
      near, far = pair()
    end)
    after_each(function()
      near:close()
      far:close()
    end)

    it("writes buffers among strings, however many", function()
      local b, many = gmp.buffer "abcd", {}
      for i = 1, 40 do
        many[i] = i % 2 == 0 and b:slice(1, 1) or "-"
      end
      assert(near:write("<", b:slice(2, 3), gmp.buffer(0), 1, b))
      assert(near:write(table.unpack(many)))
      assert.equal("<bc1abcd" .. ("-a"):rep(20), far:read(48))
    end)

    it("reads a stream into buffers of any size, between other reads", function()
      local data = sockets.noise(1 << 20)
      local writer = gmp.task(function()
        return near:write("line\n", gmp.buffer(data)) and near:shutdown()
      end)
      assert.equal("line", far:read())
      local b, filled = gmp.buffer(#data), 0
      assert.equal(0, far:read_into(gmp.buffer(0)))
      while filled < #b do
        local last = math.min(#b, filled + (1 << math.random(0, 17)))
        filled = filled + assert(far:read_into(b:slice(filled + 1, last)))
      end
      assert(writer:wait())
      assert.same({ nil, "eof" }, { far:read_into(b) })
      assert.is_true(b:string() == data)
    end)

    it("loses nothing when read_into is canceled or times out", function()
      local b = gmp.buffer(4096)
      far:settimeout(0)
      assert.same({ nil, "timeout" }, { far:read_into(b) })
      far:settimeout(nil)
      local reader = tasks.begin(far.read_into, far, b)
      assert(near:write "x")
      reader:cancel()
      tasks.assert_canceled(reader)
      assert.equal("\0", b:string(1, 1))
      assert.equal(1, far:read_into(b))
      assert.equal("x", b:string(1, 1))
    end)
  end)
end

describe("a buffer", function()
  it("is sent as a datagram", function()
    local udp <close> = assert(net.udp "127.0.0.1:0")
    assert(udp:sendto(gmp.buffer("datagram"):slice(5), udp:addr()))
    assert.equal("gram", (udp:recvfrom()))
  end)

  it("is a program's input", function()
    assert.equal("in", assert(process.run(support.cat, { stdin = gmp.buffer "in" })).stdout)
    local child <close> = assert(process.start(support.cat))
    local b = gmp.buffer(2048)
    assert(child.stdin:write(gmp.buffer "x"))
    assert.equal(1, child.stdout:read_into(b))
    assert.equal("x", b:string(1, 1))
  end)
end)

describe("a file", function()
  it("is written from buffers, and read into them up to its end", function()
    local temporary <close> = support.temporary()
    local data = sockets.noise(200000)
    assert(fs.write(temporary.path, gmp.buffer "one\n"))
    assert(fs.append(temporary.path, gmp.buffer(data)))
    local file <close> = assert(fs.open(temporary.path, "a+"))
    assert(file:write(gmp.buffer "t", "wo"):seek "set")
    local b = gmp.buffer(#data)
    assert.equal("one", file:read())
    assert.equal(#data, file:read_into(b))
    assert.is_true(b:string() == data)
    assert.equal(0, file:read_into(gmp.buffer(0)))
    assert.equal(3, file:read_into(b))
    assert.equal("two", b:string(1, 3))
    assert.is_nil(file:read_into(b))
    file:close()
    assert.same({ nil, "closed" }, { file:read_into(b) })
  end)

  it("keeps the bytes of a canceled read_into, whose buffer may be freed at once", function()
    local data = sockets.noise(4 << 20)
    local temporary <close> = support.temporary(data)
    local file <close> = assert(fs.open(temporary.path))
    repeat -- Until the cancellation comes before the end.
      assert(file:seek "set")
      local task = tasks.begin(file.read_into, file, gmp.buffer(#data))
      task:cancel()
    until gmp.canceled(select(2, pcall(task.wait, task)))
    collectgarbage()
    local b = gmp.buffer(#data)
    assert.equal(#data, file:read_into(b))
    assert.is_true(b:string() == data)
  end)
end)
