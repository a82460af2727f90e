-- http.request, against servers whose bytes the specs write. peers/ has real ones, and HTTP/2.
local certificates = require "spec.support.certificates"
local gmp = require "gmp"
local http = require "gmp.http"
local sockets = require "spec.support.sockets"
local stage = require "spec.support.stage"
local support = require "spec.support"

local reply, redirect, request = stage.reply, stage.redirect, http.request

local function always(bytes)
  return stage.serve(function()
    return bytes
  end)
end

local function fails(why, response, reason)
  assert.is_nil(response)
  assert.matches(why, reason, 1, true)
end

local function gzip(text)
  return stage.execute({ "gzip", "-9" }, { stdin = text })
end

--- A server that tells `arrived` of each request for /slow, and answers it only after `released`.
local function hesitant(arrived, released)
  return stage.serve(function(seen)
    if seen.target == "/slow" then
      arrived:send(true)
      released:recv()
    end
    return reply(200, seen.target)
  end)
end

describe("http.request", function()
  it("escapes what is not ASCII in a path and a query, and has http.escape for the rest", function()
    local server <close> = stage.serve(function(seen)
      return reply(200, seen.target)
    end)
    local response = assert(request(server.url .. "/é?q=é&r=" .. http.escape "a&b c/%"))
    assert.equal("/%C3%A9?Q=%C3%A9&R=A%26B%20C%2F%25", response.body:upper())
  end)

  it("lets a name with capitals replace the same in lower case", function()
    local server <close> = stage.serve(function(seen)
      return reply(200, seen.headers.authorization)
    end)
    local headers = { authorization = "theirs", Authorization = "ours" }
    assert.equal("ours", assert(request(server.url, { headers = headers })).body)
  end)

  it("returns the status, the headers and the body, whatever the status", function()
    local server <close> = always(reply(404, "a\0b", "X-Kind: Odd \r\nEmpty:\r\n"))
    local response = assert(request(server.url .. "/a?b=c#d"))
    assert.same({
      status = 404,
      headers = { ["content-length"] = "3", ["x-kind"] = "Odd", empty = "" },
      body = "a\0b",
      url = server.url .. "/a?b=c#d",
      version = "1.1",
    }, response)
    assert.equal("GET /a?b=c HTTP/1.1", server.requests[1].head:match "[^\r]*")
  end)

  it("joins repeated headers, lists cookies, and leaves out an interim reply's", function()
    local lines = "Vary: a\r\nSet-Cookie: a=1, x\r\nvary: b\r\nSET-COOKIE: b=2\r\n"
    local server <close> = always("HTTP/1.1 103 X\r\nLink: <a>\r\n\r\n" .. reply(200, "", lines))
    assert.same(
      { ["content-length"] = "0", vary = "a, b", ["set-cookie"] = { "a=1, x", "b=2" } },
      request(server.url).headers
    )
  end)

  it("reads a reply that is split at any byte", function()
    local bytes = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nA: b\r\n\r\n"
      .. "2\r\nhe\r\n3\r\nllo\r\n0\r\nTrailer: x\r\n\r\n"
    local server <close> = stage.serve(function(seen, conn)
      local at = tonumber(seen.target:sub(2))
      conn:write(bytes:sub(1, at))
      gmp.sleep "1ms" -- So that the parts tend to be read apart. The result is the same if not.
      return bytes:sub(at + 1)
    end)
    for at = 1, #bytes - 1 do
      local response = assert(request(server.url .. "/" .. at))
      assert.same({ "hello", "b" }, { response.body, response.headers.a })
    end
  end)

  it("sends each method with its body, and nothing of the request before", function()
    local server <close> = stage.serve(function(seen)
      return seen.method == "HEAD" and "HTTP/1.1 200 X\r\nContent-Length: 9\r\n\r\n" or reply(200)
    end)
    local big = sockets.noise(5 << 20)
    local cases = {
      { { body = "a\0b", headers = { ["X-Once"] = 1 } }, "POST", "a\0b" },
      { {}, "GET" },
      { { method = "head" }, "HEAD" },
      { { method = " put ", body = gmp.buffer "bytes" }, "PUT", "bytes" },
      { { method = "DELETE" }, "DELETE" },
      { { method = "POST" }, "POST", "" },
      { { method = "HEAD" }, "HEAD" },
      { { method = "GET", body = "query" }, "GET", "query" },
      { { method = "PATCH", body = big }, "PATCH", big },
      { {}, "GET" },
    }
    for i, case in ipairs(cases) do
      assert.equal(200, assert(request(server.url, case[1])).status)
      local seen = server.requests[i]
      assert.equal(case[2], seen.method)
      assert.equal(case[3] and tostring(#case[3]), seen.headers["content-length"])
      assert.is_true((case[3] or "") == seen.body)
      assert.equal(i == 1 and "1" or nil, seen.headers["x-once"])
      assert.same({}, { seen.headers["content-type"], seen.headers.expect })
    end
    assert.equal(1, server.connections)
  end)

  it("sends the caller's headers, but frames the body itself", function()
    local server <close> = always(reply(200))
    local headers = gmp.freeze {
      ["User-Agent"] = "spec",
      ["content-type"] = "text/plain",
      ["X-Many"] = { "a", "b" },
      ["X-Empty"] = "",
      ["Content-Length"] = "1",
      ["Transfer-Encoding"] = "chunked",
    }
    assert(request { url = server.url, headers = headers, body = "four" })
    local seen = server.requests[1]
    assert.matches("X-Many: a\r\nX-Many: b", seen.head, 1, true)
    local found = seen.headers
    assert.same(
      { "spec", "text/plain", "", "4" },
      { found["user-agent"], found["content-type"], found["x-empty"], found["content-length"] }
    )
    assert.is_nil(found["transfer-encoding"])
  end)

  it("refuses bad options at the caller's line, and sends nothing", function()
    local server <close> = always(reply(200))
    for why, options in pairs {
      ["unknown option 'header'"] = { header = {} },
      ["header 'a' contains a line break"] = { headers = { a = "b\r\nc: d" } },
      ["header 'b' contains a line break"] = { headers = { b = { "fine", "x\0" } } },
      ["header 'a' must be a string, not a boolean"] = { headers = { a = true } },
      ['"a: b" is not a header\'s name'] = { headers = { ["a: b"] = "c" } },
      ["headers are not a list"] = { headers = { "Accept: */*" } },
      ["option 'method' must be a word"] = { method = "GET / HTTP/1.1\r\nA: b" },
      ["cannot be CONNECT"] = { method = "connect" },
      ["a HEAD request has no body"] = { method = "HEAD", body = "x" },
      ["option 'body' must be a string or a buffer"] = { body = {} },
      ["option 'timeout': "] = { timeout = "5" },
      ["option 'max_body' must be a whole number"] = { max_body = -1 },
      ["option 'redirects' must be a whole number"] = { redirects = "3" },
      ["option 'on_data' must be a function"] = { on_data = "print" },
      ["option 'tls' must be a table"] = { tls = true },
      ["unknown option 'ca'"] = { tls = { ca = "x" } },
      ["option 'verify' must be true or false"] = { tls = { verify = "no" } },
      ["option 'proxy' must be a string"] = { proxy = 8080 },
      ["there are two URLs"] = { url = server.url },
    } do
      local _, message = pcall(function()
        request(server.url, options)
      end)
      assert.matches("^spec/http/client_spec.lua:%d+: bad argument #2 to 'request'", message)
      assert.matches(why, message, 1, true)
    end
    assert.error_matches(request, "URL or table expected, got nil")
    assert.equal(0, server.connections)
  end)

  it("takes a URL as people write it, or says what is wrong", function()
    local server <close> = stage.mirror()
    assert.equal("/a", request(" HTTP://" .. server.address .. "/a\r\n").body)
    assert.equal("/?q", request(server.url .. "?q").body)
    assert.equal("/", request((server.url:gsub("127.0.0.1", "localhost"))).body)
    fails("must begin with http:// or https://", request(server.address))
    fails("write %20 for a space", request(server.url .. "/a b"))
    fails("control character", request(server.url .. "/a\r\nX: y"))
    fails("control character", request(server.url .. "/a\0b"))
    fails("URL", request "http://127.0.0.1:99999/")
  end)

  it("explains a refused connection, a cut body and a reply that is no HTTP", function()
    local address, _ <close> = sockets.reserved()
    fails("connect", request("http://" .. address))
    local server <close> = stage.serve(function(seen, conn)
      conn:write(seen.target == "/cut" and reply(200, "whole"):sub(1, -2) or "SSH-2.0-x\r\n")
    end)
    fails(" 1 bytes ", request(server.url .. "/cut"))
    assert.is_nil((request(server.url)))
  end)

  it("refuses a head without end", function()
    local long_line = "A: " .. ("b"):rep(9000) .. "\r\n"
    for _, lines in ipairs { ("A: b\r\n"):rep(600), long_line:rep(40) } do
      local server <close> = always(reply(200, "", lines))
      fails("headers are too long", request(server.url))
    end
  end)
end)

describe("the client's connections", function()
  it("are reused, one for each request under way", function()
    local server <close> = stage.mirror()
    local group = gmp.group()
    for i = 1, 8 do
      group:go(function()
        for j = 1, 25 do
          local target = ("/%d/%d"):format(i, j)
          assert.equal(target, assert(request(server.url .. target)).body)
        end
      end)
    end
    group:wait()
    assert.is_true(server.connections <= 8)
  end)

  it("are replaced when the server has closed them", function()
    local closed = gmp.chan(1)
    local server <close> = stage.serve(function(_, conn)
      conn:write(reply(200, "ok"))
      conn:close()
      closed:send(true)
    end)
    for _, method in ipairs { "GET", "POST", "POST" } do
      assert.equal("ok", assert(request(server.url, { method = method })).body)
      closed:recv()
    end
  end)

  it("repeat a GET that met the end of one, and never a POST", function()
    local count = 0
    local server <close> = stage.serve(function()
      count = count + 1
      return count % 2 == 1 and reply(200) or nil
    end)
    assert(request(server.url))
    assert(request(server.url))
    assert.equal(3, count)
    fails("not safe to repeat", request { url = server.url, body = "pay" })
    assert.equal(4, count)
  end)

  it("are not inherited by other programs", function()
    local server <close> = stage.mirror()
    local function inherited()
      return support.succeeded(support.execute { "ls", "/dev/fd/" })
    end
    local before = inherited()
    assert(request(server.url))
    assert.equal(before, inherited())
  end)
end)

describe("a request that waits", function()
  it("holds up neither siblings nor their requests", function()
    local arrived, released = gmp.chan(), gmp.chan()
    local server <close> = hesitant(arrived, released)
    local slow <close> = gmp.task(request, server.url .. "/slow")
    arrived:recv()
    assert.equal("/quick", request(server.url .. "/quick").body)
    released:close()
    assert.equal("/slow", slow:wait().body)
  end)

  it("ends at its timeout, or at gmp.timeout's", function()
    local server <close> = hesitant(gmp.chan(9), gmp.chan())
    local url = server.url .. "/slow"
    assert.same({ nil, "timeout" }, { request { url = url, timeout = "20 ms" } })
    assert.same({ false, "timeout" }, { gmp.timeout("20ms", request, url) })
  end)

  it("leaves its reply to nobody when it is canceled", function()
    local arrived, released = gmp.chan(), gmp.chan()
    local server <close> = hesitant(arrived, released)
    for round = 1, 20 do
      local slow = gmp.task(request, server.url .. "/slow")
      arrived:recv()
      slow:close()
      local next_one <close> = gmp.task(request, server.url .. "/" .. round)
      released:send(true)
      assert.equal("/" .. round, next_one:wait().body)
    end
  end)

  it("gives each its own reply when cancellations come at random", function()
    local server <close> = stage.serve(function(seen)
      gmp.sleep(math.random() / 500)
      return reply(200, seen.target)
    end)
    local group, answered = gmp.group(), 0
    for i = 1, 8 do
      group:go(function()
        for j = 1, 30 do
          local target = ("/%d/%d"):format(i, j)
          local limit = j % 3 == 0 and math.huge or math.random() / 250
          local finished, response = gmp.timeout(limit, request, server.url .. target)
          assert.is_true(not finished or response.body == target)
          answered = answered + (finished and 1 or 0)
        end
      end)
    end
    group:wait()
    assert.is_true(answered >= 80)
  end)

  it("is not sent by a goroutine that has been canceled", function()
    local server <close> = stage.mirror()
    assert(request(server.url .. "/first"))
    gmp.timeout(0, function()
      pcall(gmp.sleep, 1)
      request(server.url .. "/canceled")
    end)
    assert(request(server.url .. "/last"))
    assert.equal(2, #server.requests)
  end)

  it("does not wait for the resolver, even to be canceled", function()
    support.check(
      [[
      local request = require "gmp.http".request
      assert(select(2, request { url = "http://stuck.invalid/", timeout = "50ms" }) == "timeout")
      assert(not gmp.timeout("50ms", request, "http://stuck.invalid/"))]],
      { env = support.preloading "stuck_resolver" }
    )
  end)
end)

describe("a reply's body", function()
  local text = ("all work and no play "):rep(500000)
  local packed = gzip(text)
  local GZIP = "Content-Encoding: gzip\r\n"

  it("is asked for and taken in gzip", function()
    local server <close> = always(reply(200, packed, GZIP))
    local response = assert(request(server.url))
    assert.equal("gzip", server.requests[1].headers["accept-encoding"])
    assert.is_true(response.body == text)
    assert.same({}, response.headers)
  end)

  it("is left as it came if the caller names the encodings", function()
    local server <close> = always(reply(200, packed, GZIP))
    local response = assert(request(server.url, { headers = { ["Accept-Encoding"] = "gzip" } }))
    assert.is_true(response.body == packed)
    assert.equal("gzip", response.headers["content-encoding"])
  end)

  it("is limited after decompression, to the byte", function()
    local server <close> = always(reply(200, packed, GZIP))
    assert.is_true(#packed < 100000)
    assert.same({ nil, "too long" }, { request(server.url, { max_body = 100000 }) })
    assert.same({ nil, "too long" }, { request(server.url, { max_body = #text - 1 }) })
    assert.equal(#text, #request(server.url, { max_body = #text }).body)
  end)

  it("is limited by default, unless it goes to on_data", function()
    local block = ("x"):rep(1 << 20)
    local server <close> = stage.serve(function(_, conn)
      conn:write "HTTP/1.1 200 OK\r\n\r\n"
      for _ = 1, 65 do
        conn:write(block)
      end
    end)
    assert.same({ nil, "too long" }, { request(server.url) })
    local size = 0
    local function count(piece)
      size = size + #piece
    end
    assert.equal("", request(server.url, { on_data = count }).body)
    assert.equal(65 << 20, size)
    fails("too long", request(server.url, { on_data = count, max_body = 1000 }))
  end)

  it("gives siblings turns while it expands", function()
    local server <close> = always(reply(200, gzip(("\0"):rep(60 << 20)), GZIP))
    local turns, turns_seen = 0, {}
    local _ <close> = gmp.task(function()
      while true do
        turns = turns + 1
        gmp.yield()
      end
    end)
    assert(request(server.url, {
      on_data = function(piece)
        assert.is_true(#piece < 20 << 20)
        turns_seen[turns] = true
      end,
    }))
    assert.is_true(require("pl.tablex").size(turns_seen) >= 3)
  end)

  it("fails if its gzip is damaged", function()
    local server <close> = always(reply(200, packed:sub(1, 20) .. ("x"):rep(50), GZIP))
    assert.is_nil((request(server.url)))
  end)

  it("reaches on_data as it comes, with the head", function()
    local seen = gmp.chan()
    local server <close> = stage.serve(function(_, conn)
      conn:write "HTTP/1.1 201 X\r\nTransfer-Encoding: chunked\r\n\r\n3\r\none\r\n"
      assert.equal("201 one", seen:recv())
      conn:write "3\r\ntwo\r\n"
      assert.equal("201 two", seen:recv())
      return "0\r\n\r\n"
    end)
    assert(request(server.url, {
      on_data = function(piece, response)
        seen:send(response.status .. " " .. piece)
      end,
    }))
  end)

  it("is held back while on_data waits, and then comes whole", function()
    local block, blocks, is_held = sockets.noise(1 << 20), 48, gmp.chan(1)
    local server <close> = stage.serve(function(_, conn)
      conn:write(("HTTP/1.1 200 X\r\nContent-Length: %d\r\n\r\n"):format(blocks << 20))
      for _ = 1, blocks do
        local write <close> = gmp.task(conn.write, conn, block)
        if not gmp.select { write:done(), timeout = "50ms" } then
          is_held:trysend(conn:written())
        end
        write:wait()
      end
    end)
    local pieces = {}
    assert(request(server.url, {
      on_data = function(piece)
        assert.is_true(#pieces > 0 or is_held:recv() < blocks << 20)
        assert.is_true(#piece < 3 << 20)
        pieces[#pieces + 1] = piece
      end,
    }))
    assert.is_true(table.concat(pieces) == block:rep(blocks))
  end)

  it("is dropped when on_data raises, and the error passes through", function()
    local server <close> = stage.mirror()
    local fault = {}
    local function raise()
      error(fault)
    end
    assert.same({ false, fault }, { pcall(request, server.url, { on_data = raise }) })
    assert.equal("/next", request(server.url .. "/next").body)
  end)
end)

describe("a redirect", function()
  --- /STATUS/LOCATION redirects. Anything else is answered with the method and the body.
  local function redirector(secure)
    return stage.serve(function(seen)
      local status, location = seen.target:match "^/(%d+)/(.*)"
      return status and redirect(tonumber(status), location) or reply(200, seen.method .. seen.body)
    end, secure)
  end

  local SECRETS = { Authorization = "a", Cookie = "b", ["X-Api-Key"] = "c", Accept = "d" }

  local function secrets_in(seen)
    return { seen.headers.authorization, seen.headers.cookie, seen.headers["x-api-key"] }
  end

  it("is followed with the method that its status calls for", function()
    local server <close> = redirector()
    for _, case in ipairs {
      { 301, "POST", "GET" },
      { 302, "POST", "GET" },
      { 302, "PUT", "PUTx" },
      { 303, "PUT", "GET" },
      { 307, "POST", "POSTx" },
      { 308, "PATCH", "PATCHx" },
    } do
      local options = { method = case[2], body = "x", headers = { ["Content-Type"] = "a/b" } }
      local response = assert(request(("%s/%d//end"):format(server.url, case[1]), options))
      assert.same({ case[3], server.url .. "/end" }, { response.body, response.url })
      local last = server.requests[#server.requests]
      assert.equal(case[3] ~= "GET" and "a/b" or nil, last.headers["content-type"])
    end
    assert.equal(1, server.connections)
  end)

  it("is followed only as often as allowed", function()
    local server <close> = always(redirect(302, "/again"))
    assert.same({ nil, "too many redirects" }, { request(server.url) })
    assert.equal(11, #server.requests)
    assert.same({ nil, "too many redirects" }, { request(server.url, { redirects = 1 }) })
    assert.equal(13, #server.requests)
    for _, none in ipairs { 0, false } do
      local response = assert(request(server.url, { redirects = none }))
      assert.same({ 302, "moved" }, { response.status, response.body })
    end
  end)

  it("is followed to a URL that needs escapes, but not to one that is malformed", function()
    local server <close> = stage.serve(function(seen)
      local location = ({ ["/a/b"] = "../c d?é", ["/bad"] = "http://[" })[seen.target]
      return location and redirect(302, location) or reply(200, seen.target:lower())
    end)
    assert.equal("/c%20d?%c3%a9", request(server.url .. "/a/b").body)
    fails("redirected to a malformed URL", request(server.url .. "/bad"))
  end)

  it("gives on_data only the last body", function()
    local server <close> = redirector()
    local pieces = {}
    local function keep(piece)
      pieces[#pieces + 1] = piece
    end
    assert(request(server.url .. "/302//end", { on_data = keep }))
    assert.same({ "GET" }, pieces)
  end)

  it("leads only to HTTP and HTTPS, as the first URL must", function()
    local server <close> = redirector()
    local other <close> = stage.mirror()
    local file <close> = support.temporary "secret"
    for _, url in ipairs {
      "file://" .. file.path,
      "ftp://" .. other.address .. "/",
      "gopher://" .. other.address .. "/1",
      "dict://" .. other.address .. "/",
    } do
      fails("must begin with http:// or https://", request(url))
      fails("must begin with http:// or https://", request(server.url .. "/302/" .. url))
    end
    assert.equal(0, other.connections)
  end)

  it("keeps credentials within an origin", function()
    local server <close> = redirector()
    assert(request(server.url .. "/302/" .. server.url:upper(), { headers = SECRETS }))
    assert.same({ "a", "b", "c" }, secrets_in(server.requests[2]))
    assert(request("http://me:word@" .. server.address .. "/302//end"))
    assert.equal("Basic bWU6d29yZA==", server.requests[4].headers.authorization)
    assert(request(server.url))
    assert.is_nil(server.requests[5].headers.authorization)
  end)

  it("takes none to another port or host, nor back again", function()
    local server <close> = redirector()
    local other <close> = redirector()
    local there_and_back = ("%s/307/%s/307/%s"):format(server.url, other.url, server.url)
    assert(request(there_and_back, { headers = SECRETS }))
    assert.same({ {}, {} }, { secrets_in(other.requests[1]), secrets_in(server.requests[2]) })
    assert.equal("d", other.requests[1].headers.accept)
    assert(request(server.url .. "/302/" .. server.url:gsub("127.0.0.1", "localhost"), {
      headers = SECRETS,
    }))
    assert.same({}, secrets_in(server.requests[4]))
    for i, location in ipairs { other.url, "//" .. other.address } do
      assert(request("http://me:word@" .. server.address .. "/302/" .. location))
      assert.same({}, secrets_in(other.requests[1 + i]))
    end
  end)

  it("takes no client certificate to another origin", function()
    local asking = certificates.get("server", { verify = "optional" })
    asking.cafile = certificates.get("ca").cert
    local subjects = {}
    local function answer(seen, conn)
      table.insert(subjects, require("gmp.tls").info(conn).subject or "nobody")
      return #seen.target > 1 and redirect(302, seen.target:sub(2)) or reply(200)
    end
    local server <close> = stage.serve(answer, asking)
    local other <close> = stage.serve(answer, asking)
    local tls = certificates.get("client", { cafile = asking.cafile })
    assert(request(server.url .. "/" .. other.url, { tls = tls }))
    assert(request(server.url, { tls = { cafile = asking.cafile } }))
    assert.same({ "CN=alice,O=Example", "nobody", "nobody" }, subjects)
  end)
end)

describe("HTTPS", function()
  local trusting = { cafile = certificates.get("ca").cert }

  it("verifies the authority and the name", function()
    local server <close> = stage.mirror(certificates.get "server")
    local stranger <close> = stage.mirror(certificates.get "stranger")
    local misnamed <close> = stage.mirror(certificates.get "other")
    stranger.url = stranger.url:gsub("127.0.0.1", "localhost")
    assert.equal("/a", assert(request(server.url .. "/a", { tls = trusting })).body)
    assert.equal("/b", assert(request(server.url .. "/b", { tls = trusting })).body)
    assert.equal(1, server.connections)
    fails("unable to get local issuer certificate", request(server.url))
    fails("self-signed certificate", request(stranger.url, { tls = trusting }))
    fails("no alternative certificate subject name", request(misnamed.url, { tls = trusting }))
    assert.same({ 2, 0, 0 }, { #server.requests, #stranger.requests, #misnamed.requests })
  end)

  it("trusts anyone only for the request that says so", function()
    local stranger <close> = stage.mirror(certificates.get "stranger")
    stranger.url = stranger.url:gsub("127.0.0.1", "localhost")
    assert(request(stranger.url, { tls = { verify = false } }))
    fails("self-signed certificate", request(stranger.url))
  end)

  it("finds the system's authorities where OpenSSL does", function()
    local server <close> = stage.mirror(certificates.get "server")
    local source = ("assert(require 'gmp.http'.request %q)"):format(server.url)
    stage.check(source, { env = { SSL_CERT_FILE = trusting.cafile } })
  end)

  it("names a file that it cannot use, and asks nobody for a password", function()
    local server <close> = stage.mirror(certificates.get "server")
    fails("/no/such.pem", request(server.url, { tls = { cafile = "/no/such.pem" } }))
    local locked = certificates.get("locked", trusting)
    fails("private key", request(server.url, { tls = locked }))
    locked.password = "sesame"
    assert(request(server.url, { tls = locked }))
  end)
end)

describe("a proxy", function()
  it("is used when it is named, and the environment's only when asked for", function()
    local proxy <close> = stage.mirror()
    local server <close> = stage.mirror()
    assert.equal(server.url .. "/a", request(server.url .. "/a", { proxy = proxy.url }).body)
    assert.equal("/a", request(server.url .. "/a").body)
    local source = [[
      local request = require "gmp.http".request
      print(request(arg[1]).body, request(arg[1], { proxy = true }).body)]]
    local output = stage.check(
      source,
      { args = { server.url }, env = { http_proxy = proxy.url, no_proxy = "x.test" } }
    )
    assert.equal(("/\t%s/\n"):format(server.url), output)
  end)
end)

describe("the client", function()
  it("works in a heap that then ends, and on a pool", function()
    local server <close> = stage.mirror()
    assert.equal("/heap", gmp.offload(request, server.url .. "/heap").body)
    local pool <close> = gmp.pool()
    local urls = {}
    for i = 1, 200 do
      urls[i] = server.url .. "/" .. i
    end
    for i, response in ipairs(pool:map(request, urls)) do
      assert.equal("/" .. i, response.body)
    end
  end)

  it("works under a C frame and in the caller's own coroutine", function()
    local server <close> = stage.mirror()
    assert.equal(
      "/x",
      ("x"):gsub(".", function(letter)
        return request(server.url .. "/" .. letter).body
      end)
    )
    assert.equal("/y", coroutine.wrap(request)(server.url .. "/y").body)
  end)

  it("works in a world, and beside one that stands still", function()
    local arrived, released = gmp.chan(1), gmp.chan()
    local server <close> = hesitant(arrived, released)
    local world <close> = gmp.world()
    local slow = world:task(request, server.url .. "/slow")
    repeat
      world:step()
    until arrived:recv "1ms"
    released:close()
    assert.equal("/root", request(server.url .. "/root").body)
    repeat
      world:step()
    until gmp.select { slow:done(), timeout = "1ms" }
    assert.equal("/slow", slow:wait().body)
  end)

  it("leaves no goroutine behind, and ignores a test's clock", function()
    support.check [[
      local request, stage = require "gmp.http".request, require "spec.support.stage"
      gmp.test(function()
        local server <close> = stage.serve(function(seen, conn)
          return seen.target == "/" and stage.reply(200) or conn:read()
        end)
        assert(request(server.url))
        assert(select(2, request(server.url .. "/slow", { timeout = "20ms" })) == "timeout")
      end)]]
  end)

  it("lets the state close while requests wait", function()
    support.check [[
      local request, stage = require "gmp.http".request, require "spec.support.stage"
      local arrived = gmp.chan()
      local server = stage.serve(function(_, conn) arrived:send(true); conn:read() end)
      gmp.go(request, server.url)
      gmp.spawn(request, server.url)
      arrived:recv()
      arrived:recv()]]
  end)

  it("leaves its connections to the parent of a fork", function()
    local server <close> = stage.mirror(certificates.get "server")
    stage.check(
      [[
      local request, in_child = require "gmp.http".request, require "system_calls".in_child
      local options = { tls = { cafile = arg[2] } }
      assert(request(arg[1], options))
      assert(in_child(function()
        os.exit(select(2, pcall(request, arg[1], options)):find "child of a fork" ~= nil, true)
      end))
      assert(request(arg[1], options))]],
      { -- The child frees nothing of them.
        args = { server.url, certificates.get("ca").cert },
        env = { ASAN_OPTIONS = "detect_leaks=0" },
      }
    )
    assert.same({ 1, 2 }, { server.connections, #server.requests })
  end)

  it("refuses where the host has removed io", function()
    for _, name in ipairs { "gmp.http.client", "gmp.http.native.client", "gmp.websocket" } do
      local result = support.run(("io, package.loaded.io = nil; require %q"):format(name))
      assert.matches("is not available: the host has removed or replaced io", result.stderr)
    end
  end)
end)
