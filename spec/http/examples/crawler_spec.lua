-- examples/crawler.lua, against its own site and against servers that these specs start.
local support = require "spec.support"

local it_with_nats = support.has_nats and it or pending

local function crawl(...)
  return support.execute { support.lua, "examples/crawler.lua", ... }
end

-- Crawls a site on loopback whose `respond(target)` is given as source. Prints the requests.
local function crawl_site(respond, arguments)
  return support.run([[
    local net, asked = require "gmp.net", {}
    local listener = assert(net.listen("tcp", "127.0.0.1:0"))
    local respond = ]] .. respond .. [[

    gmp.go(net.serve, listener, function(conn)
      local target = conn:read_until("\r\n\r\n"):match "^GET (%S+) HTTP/1.1\r\n"
      asked[#asked + 1] = target
      conn:write(respond(target))
    end)
    local crawler = arg[1] .. " examples/crawler.lua --rate 1000"
    local command = table.concat({ crawler, arg[2], listener:addr() }, " ")
    local _, _, status = gmp.offload(os.execute, command)
    table.sort(asked)
    print(("exit %d after %s"):format(status, table.concat(asked, " ")))
  ]], { args = { support.lua, arguments } })
end

describe("the crawler example", function()
  it("fetches all of its site without one 429, showing progress as it goes", function()
    local output = support.succeeded(crawl())
    assert.matches("\r200 of 200 pages, 0 failed, 0 answered 429, [%d.]+ s\n$", output)
    assert.matches("^\r[^\r]+\r", output)
  end)

  it("is answered 429 when it is too fast, and backs off", function()
    local output = support.succeeded(crawl("--rate=5000", "--site-rate", "4", "--max-pages", "20"))
    assert.matches("\r20 of 20 pages, 0 failed, [1-9]%d* answered 429", output)
  end)

  it("follows links and redirections as a browser would, within the site", function()
    local result = crawl_site(
      [==[function(target)
        if target == "/" then return "HTTP/1.1 302 Found\r\nLOCATION: docs/index\r\n\r\n" end
        return "HTTP/1.1 200 OK\n\n" .. (target ~= "/docs/index" and "" or [[
          <a title="a > b" href = './one#part'> <A
          HREF=../two?a=1&amp;b=2> <a href="with space"> <a href="?page=2"> <a href="#top">
          <a href="mailto:nobody"> <a href="//127.0.0.1:0/elsewhere"> <abbr href="no">
          <!-- <a href="comment"> --> <script>"<a href='script'>"</script> <a data-href="no">]])
      end]==],
      ""
    )
    assert.matches(
      "exit 0 after / /docs/index /docs/index?page=2 /docs/one /docs/with%20space /two?a=1&b=2\n",
      support.succeeded(result),
      1,
      true
    )
  end)

  it_with_nats("shares its work among processes through NATS, at the same rate", function()
    local output = support.succeeded(crawl("--processes", "3", "--max-pages", "100"))
    assert.matches("\r100 of 100 pages, 0 failed, 0 answered 429", output)
    local total, workers = 0, 0
    for read in output:gmatch "process %d+ read (%d+)\n" do
      total, workers = total + tonumber(read), workers + 1
    end
    assert.equal(100, total)
    assert.is_true(workers > 1)
  end)

  it_with_nats("uses a NATS server that it is given, and leaves no queue there", function()
    local broker <close> = require("spec.support.brokers").start()
    local output = support.succeeded(crawl("--nats", broker.url, "--max-pages", "10"))
    assert.matches("worker.lua NATS_URL crawl.*\r10 of 10 pages, 0 failed", output)
    local nc <close> = assert(require("gmp.nats").connect(broker.url, { raw = true }))
    assert.matches('"total":0', nc:request("$JS.API.STREAM.NAMES", ""))
  end)

  it("gives up on a request that takes too long", function()
    local result = crawl_site("function() gmp.sleep(100) end", "--timeout 50ms")
    assert.matches("/: timeout", result.stderr)
    assert.matches("0 of 1 pages, 1 failed.*exit 1", result.stdout)
  end)

  it("says what is wrong with its arguments", function()
    assert.matches("--rate needs a positive value", crawl("--rate", "fast").stderr, 1, true)
    assert.matches("unexpected '--speed'", crawl("--speed").stderr, 1, true)
    assert.matches("not an http:// URL", crawl("ftp://127.0.0.1:0/").stderr, 1, true)
  end)
end)
