local net = require "gmp.net"
local support = require "spec.support"

--- Sends everything, and returns all that the server says before it closes.
local function exchange(server, text)
  local conn <close> = assert(net.dial("tcp", server.address))
  assert(conn:write(text))
  conn:shutdown()
  return assert(conn:read "a")
end

describe("the word-count example", function()
  local script = "examples/wordcount.lua"

  it("drives itself with the project's sources, from any folder", function()
    local absolute = require("pl.path").abspath(script)
    local output = support.succeeded(support.execute({ support.lua, absolute }, { cwd = "/" }))
    assert.matches("all 8 replies match a serial count: %d%d%d%d%d+ words", output)
    assert.matches("%d MB/s", output)
    assert.matches("scheduler: %d+ procs, [1-9]%d* threads, %d+ steals", output)
  end)

  it("counts a client's words, whichever piece they fall in", function()
    local server <close> = support.server(script, { args = { "--listen", "127.0.0.1:0" } })
    local text = ("the cat, The hat\r\n"):rep(50000) .. "end"
    assert.equal("100000 the\n50000 cat\n50000 hat\n1 end\n", exchange(server, text))
    assert.equal("2 café\n1 s\n", exchange(server, "\u{FEFF}“café”\u{A0}café’s"))
    assert.equal("error: too much text without a space\n", exchange(server, ("x"):rep(1 << 18)))
  end)

  it("names a file that it cannot read", function()
    local result = support.execute { support.lua, script, "no-such-file" }
    assert.equal(1, result.status)
    assert.matches("^wordcount: no%-such%-file: ", result.stderr)
  end)
end)

describe("the sieve example", function()
  it("prints primes", function()
    local output = support.succeeded(support.execute { support.lua, "examples/sieve.lua", 200 })
    assert.matches("^2\n3\n5\n7\n11\n13\n.*\n1217\n1223\n$", output)
    assert.equal(200, select(2, output:gsub("\n", "")))
  end)
end)
