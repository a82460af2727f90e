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

describe("the HTTP example", function()
  local function start()
    return support.server("examples/http.lua", { args = { "127.0.0.1:0" } })
  end

  local function statuses(server, requests)
    local codes = {}
    for code in exchange(server, requests):gmatch "HTTP/1%.1 (%d+)" do
      codes[#codes + 1] = code
    end
    return table.concat(codes, " ")
  end

  it("answers curl twice on one connection #posix", function()
    local server <close> = start()
    local url = "http://" .. server.address .. "/"
    local curl = { "curl", "-sS", "--noproxy", "*", "-w", "%{num_connects}\n", url, url }
    assert.equal("Hello from gmp\n1\nHello from gmp\n0\n", support.succeeded(support.execute(curl)))
  end)

  it("keeps a connection for as long as the protocol says", function()
    local server <close> = start()
    local get = "GET / HTTP/1.1\r\nHost: x\r\n\r\n"
    local post = ("POST / HTTP/1.1\r\ncontent-LENGTH:  %d \r\n\r\n%s"):format(#get, get)
    assert.equal("200 200 200", statuses(server, get .. post .. "\r\nGET / HTTP/1.1\n\n"))
    assert.equal("200", statuses(server, "GET / HTTP/1.1\r\nConnection: Close\r\n\r\n" .. get))
    assert.equal("200", statuses(server, "GET / HTTP/1.0\r\n\r\n" .. get))
    assert.matches(
      "Content%-Length: 15\r\n.*\r\n\r\n$",
      exchange(server, "HEAD / HTTP/1.1\r\n\r\n")
    )
  end)

  it("drops exactly a long body, and refuses one that is cut short", function()
    local server <close> = start()
    local post = "POST / HTTP/1.1\r\nContent-Length: 40000\r\n\r\n" .. ("x"):rep(40000)
    assert.equal("200 200", statuses(server, post .. post))
    assert.equal("400", statuses(server, post:sub(1, -2)))
  end)

  it("refuses what it cannot frame", function()
    local server <close> = start()
    local line = "POST / HTTP/1.1\r\n"
    assert.equal("400", statuses(server, "hello\r\n"))
    assert.equal("400", statuses(server, line .. "no colon\r\n"))
    assert.equal("400", statuses(server, line .. "Content-Length: 1\r\nContent-Length: 2\r\n\r\n"))
    assert.equal("411", statuses(server, line .. "Transfer-Encoding: chunked\r\n\r\n"))
    assert.equal("431", statuses(server, line .. ("A: b\r\n"):rep(101)))
  end)
end)
