local net = require "gmp.net"
local support = require "spec.support"

describe("the HTTP example", function()
  local function curl(...)
    return support.succeeded(support.execute { "curl", "-sS", "--noproxy", "*", ... })
  end

  it("answers curl's requests, twice on one connection, and streams until it is stopped", function()
    local stream
    do
      local server <close> = support.server("examples/http.lua", { args = { "127.0.0.1:0" } })
      local url = "http://" .. server.address .. "/"
      assert.equal(
        "Hello from gmp\n1\nHi, Zoë\n0\n",
        curl("-w", "%{num_connects}\n", url, url .. "hello/Zo%C3%AB?greeting=Hi")
      )
      assert.matches("^LICENSE has %d%d%d+ bytes\n$", curl("-F", "file=@LICENSE", url .. "upload"))
      assert.matches("no file", curl("-d", "file=text", url .. "upload"))
      stream = assert(net.dial("tcp", server.address))
      assert(stream:write "GET /clock HTTP/1.1\r\nHost: x\r\n\r\n")
      assert.matches("data: %d%d:%d%d:%d%d$", stream:read_until "\n\n")
    end
    assert.matches("\r\n0\r\n\r\n$", stream:read "a")
    stream:close()
  end)
end)
