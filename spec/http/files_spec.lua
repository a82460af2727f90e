local fs = require "gmp.fs"
local gmp = require "gmp"
local http = require "gmp.http"
local serving = require "spec.support.serving"
local sockets = require "spec.support.sockets"
local support = require "spec.support"

describe("http.files", function()
  local top, public, large

  setup(function()
    top = assert(fs.tempdir())
    public, large = top .. "/public", sockets.noise(700000)
    for _, folder in ipairs { "public/a b", "public/empty", "public/.git", "public-not" } do
      assert(fs.mkdir(top .. "/" .. folder, { parents = true }))
    end
    for path, text in pairs {
      ["secret"] = "secret",
      ["public-not/secret"] = "secret",
      ["public/.env"] = "secret",
      ["public/.git/config"] = "secret",
      ["public/index.html"] = "home",
      ["public/a b/index.html"] = "inner",
      ["public/digits.TXT"] = "0123456789",
      ["public/nothing.css"] = "",
      ["public/large"] = large,
    } do
      assert(fs.write(top .. "/" .. path, text))
    end
    for name, target in pairs {
      out = "../secret",
      up = top,
      beside = "../public-not",
      hidden = ".env",
      loop = "loop",
      ["inside.js"] = "digits.TXT",
      [".link"] = "digits.TXT",
    } do
      assert(fs.symlink(target, public .. "/" .. name))
    end
    support.succeeded(support.execute { "mkfifo", public .. "/fifo" })
    support.succeeded(
      support.execute { "touch", "-d", "2000-02-29 12:00:01Z", public .. "/digits.TXT" }
    )
  end)

  teardown(function()
    fs.remove(top, { recursive = true })
  end)

  local function start(options)
    return serving.start(http.router { ["GET /static/*"] = http.files(public) }, options)
  end

  it("serves files with their types, in one heap or on a pool", function()
    local pool <close> = gmp.pool { size = 2 }
    for _, options in ipairs { {}, { pool = pool } } do
      local server <close> = start(options)
      for path, expected in pairs {
        ["digits.TXT"] = { "0123456789", "text/plain; charset=utf-8" },
        ["inside.js"] = { "0123456789", "text/javascript; charset=utf-8" },
        ["nothing.css"] = { "", "text/css; charset=utf-8" },
        ["large"] = { large, "application/octet-stream" },
        [""] = { "home", "text/html; charset=utf-8" },
        ["a%20b/"] = { "inner", "text/html; charset=utf-8" },
      } do
        local reply = server:ask("GET /static/" .. path)
        assert.is_true(reply.status == 200 and reply.body == expected[1], path)
        assert.equal(expected[2], reply.headers["content-type"])
      end
      assert.equal("700000", server:ask("HEAD /static/large").headers["content-length"])
    end
  end)

  it("serves the whole path without a router, and takes types and headers", function()
    local options = { types = { [".txt"] = "a/b" }, headers = { ["Cache-Control"] = "no-cache" } }
    local server <close> = serving.start(http.files(public .. "/", options))
    local headers = server:ask("GET /digits.TXT").headers
    assert.same({ "a/b", "no-cache" }, { headers["content-type"], headers["cache-control"] })
    assert.equal("GET, HEAD", server:ask("POST /digits.TXT").headers.allow)
    assert.equal(404, server:ask("GET /../secret").status)
  end)

  it("adds the slash to a folder, by an address that stays on the site", function()
    local server <close> = start()
    assert.equal("./a%20b/?x=1", server:ask("GET /static/a%20b?x=1").headers.location)
    assert.equal("./static/", server:ask("GET /static").headers.location)
  end)

  it("follows no .. or link out of its folder, and serves no dot file", function()
    local server <close> = start()
    for _, path in ipairs {
      "../secret",
      "%2e%2e/secret",
      "..%2Fsecret",
      "..%5Csecret",
      "a%20b/../../secret",
      "a%20b/../digits.TXT",
      "../public-not/secret",
      top .. "/secret",
      "out",
      "up/secret",
      "beside/secret",
      ".env",
      "%2Eenv",
      ".git/config",
      ".link",
      "hidden",
      "loop",
      "fifo",
      "empty/",
      "missing",
      "digits.TXT/",
      ("x"):rep(5000),
    } do
      local reply = server:ask("GET /static/" .. path)
      assert.same({ 404, "Not Found\n" }, { reply.status, reply.body }, path)
    end
  end)

  for part, target in pairs { ["moving"] = "../public-not", ["moving/secret"] = "../../secret" } do
    it(("follows no link that replaces %s just before the opening"):format(part), function()
      local server <close> = start()
      local open = fs.open
      local _ <close> = gmp.defer(function()
        fs.open = open
        fs.remove(public .. "/moving", { recursive = true })
      end)
      assert(fs.mkdir(public .. "/moving") and fs.write(public .. "/moving/secret", "public"))
      assert.equal("public", server:ask("GET /static/moving/secret").body)
      function fs.open(...)
        assert(fs.remove(public .. "/" .. part, { recursive = true }))
        assert(fs.symlink(target, public .. "/" .. part))
        return open(...)
      end
      assert.equal("Not Found\n", server:ask("GET /static/moving/secret").body)
    end)
  end

  it("answers ranges", function()
    local server <close> = start()
    for range, expected in pairs {
      ["bytes=2-4"] = { 206, "234", "bytes 2-4/10" },
      ["Bytes = 7-"] = { 206, "789", "bytes 7-9/10" },
      ["bytes=-2"] = { 206, "89", "bytes 8-9/10" },
      ["bytes=-99999999999999999999"] = { 206, "0123456789", "bytes 0-9/10" },
      ["bytes=9-99999999999999999999"] = { 206, "9", "bytes 9-9/10" },
      ["bytes=10-"] = { 416, "Range Not Satisfiable\n", "bytes */10" },
      ["bytes=-0"] = { 416, "Range Not Satisfiable\n", "bytes */10" },
      ["bytes=4-2"] = { 200, "0123456789" },
      ["bytes=0-1,3-4"] = { 200, "0123456789" },
      ["lines=1-2"] = { 200, "0123456789" },
    } do
      local reply = server:ask("GET /static/digits.TXT", { "Range: " .. range })
      assert.same(expected, { reply.status, reply.body, reply.headers["content-range"] }, range)
    end
    local reply = server:ask("GET /static/large", { "Range: bytes=1000-600000" })
    assert.is_true(reply.body == large:sub(1001, 600001))
  end)

  it("answers conditional requests", function()
    local server <close> = start()
    local headers = server:ask("GET /static/digits.TXT").headers
    local tag, date, earlier =
      headers.etag, "Tue, 29 Feb 2000 12:00:01 GMT", "Tue, 29 Feb 2000 12:00:00 GMT"
    assert.equal(date, headers["last-modified"])
    for lines, status in pairs {
      ["If-None-Match: " .. tag] = 304,
      ['If-None-Match: "a,b", W/' .. tag] = 304,
      ["If-None-Match: *"] = 304,
      ['If-None-Match: "other"\r\nIf-Modified-Since: ' .. date] = 200,
      ["If-Modified-Since: " .. date] = 304,
      ["If-Modified-Since: Tuesday, 29-Feb-00 12:00:01 GMT"] = 304,
      ["If-Modified-Since: Wed Mar  1 00:00:00 2000"] = 304,
      ["If-Modified-Since: " .. earlier] = 200,
      ["If-Modified-Since: tomorrow"] = 200,
      ["If-Match: " .. tag] = 200,
      ["If-Match: W/" .. tag] = 412,
      ["If-Unmodified-Since: " .. date] = 200,
      ["If-Unmodified-Since: " .. earlier] = 412,
      ["Range: bytes=1-2\r\nIf-Range: " .. tag] = 206,
      ["Range: bytes=1-2\r\nIf-Range: " .. date] = 206,
      ['Range: bytes=1-2\r\nIf-Range: "other"'] = 200,
    } do
      assert.equal(status, server:ask("GET /static/digits.TXT", { lines }).status, lines)
    end
  end)

  it("refuses a folder that is none", function()
    serving.blames(function()
      http.files(top .. "/missing")
    end, "bad argument #1 to 'files' .*missing: No such file")
    assert.matches("not a folder", select(2, pcall(http.files, top .. "/secret")))
  end)
end)
