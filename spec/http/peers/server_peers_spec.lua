-- The server against curl, wrk, Go's net/http, and nginx as a proxy.
local certificates = require "spec.support.certificates"
local gmp = require "gmp"
local http = require "gmp.http"
local nginx = require "spec.support.nginx"
local serving = require "spec.support.serving"
local sockets = require "spec.support.sockets"
local support = require "spec.support"

local left, hits = gmp.chan(1), gmp.atomic()

local app = http.router {
  ["GET /peer"] = function(request)
    return 200, request.peer
  end,
  ["GET /hit"] = function()
    return 200, tostring(hits:add())
  end,
  ["POST /echo"] = function(request)
    return 200, request:body()
  end,
  ["POST /form"] = function(request)
    local form = assert(request:form())
    local file = form.file or {}
    return 200, table.concat({ form.name, file.filename, file.data }, " ")
  end,
  ["GET /stream"] = function()
    return 200, function(write)
      write "one"
      write " two"
    end
  end,
  ["GET /events"] = function()
    return http.events(function(send)
      local _ <close> = gmp.defer(left.send, left, "canceled")
      send "first"
      gmp.sleep "1h"
    end)
  end,
  ["GET /left"] = function()
    return 200, left:recv()
  end,
  ["GET /static/*"] = http.files "docs",
}

local function start(...)
  return assert(gmp.process.start { "env", "no_proxy=*", ... })
end

--- Waits for a program's end while this heap serves, and returns what it printed.
local function finish(child)
  local _ <close> = child
  local errors <close> = gmp.task(child.stderr.read, child.stderr, "a")
  local output = child.stdout:read "a"
  assert.same({ 0, "" }, { child:wait(support.timeout), (errors:wait()) })
  return output
end

local function run(...)
  return finish(start(...))
end

--- Calls `test(url, ca_file)` for a plain server in one heap, and for one with TLS on a pool.
local function with_servers(test)
  do
    local server <close> = serving.start(app)
    test("http://" .. server.address)
  end
  local pool <close> = gmp.pool { size = 2 }
  local server <close> = serving.start(app, { pool = pool, tls = certificates.get "server" })
  test("https://" .. server.address, certificates.get("ca").cert)
end

local function check_with_curl(url, ca_file)
  local function curl(path, ...)
    return run("curl", "-sS", "--cacert", ca_file or "/dev/null", url .. path, ...)
  end
  local data = sockets.noise(2 << 20) -- Above 1 MiB, curl sends Expect: 100-continue.
  local file <close> = support.temporary(data)
  local upload = { "--data-binary", "@" .. file.path, "--expect100-timeout", "100" }
  assert.is_true(curl("/echo", table.unpack(upload)) == data)
  assert.is_true(curl("/echo", "-H", "Transfer-Encoding: chunked", table.unpack(upload)) == data)
  assert.equal("é &", curl("/form", "--data-urlencode", "name=é &"))
  local form = curl("/form", "-F", "name=n", "-F", "file=@" .. file.path .. ';filename=a"b')
  assert.is_true(form == 'n a"b ' .. data)
  assert.equal("one two1one two0", curl("/stream", url .. "/stream", "-w", "%{num_connects}"))
  assert.equal("one two", curl("/stream", "--http1.0"))
  assert.equal("one two", curl("/stream", "--http2"))
  assert.matches("^HTTP/1.1 200 OK\r\n.*\r\n\r\n$", curl("/static/net.md", "--head"))
  assert.equal("Net", curl("/static/net.md", "--range", "2-4"))
  assert.equal("304", curl("/static/net.md", "--time-cond", "docs/net.md", "-w", "%{http_code}"))
end

describe("the server", function()
  local go_client = support.build .. "/server_client"

  lazy_setup(function()
    local build = { "go", "build", "-o", go_client, "spec/http/peers/server_client.go" }
    support.succeeded(support.execute(build, { timeout = 110 }))
  end)

  it("serves curl", function()
    with_servers(check_with_curl)
  end)

  it("serves Go's client", function()
    with_servers(function(url, ...)
      run(go_client, url, "docs", ...)
    end)
  end)

  it("serves wrk with no error, pipelined too", function()
    local script <close> = support.temporary [[
      init = function() batch = wrk.format():rep(16) end
      request = function() return batch end]]
    with_servers(function(url, ca_file)
      local options = ca_file and {} or { "-s", script.path }
      local enough = hits:load() + 20000
      local wrk <close> = start(
        "wrk",
        "-t1",
        "-c20",
        "-d100s",
        "--timeout",
        "60s",
        url .. "/hit",
        table.unpack(options)
      )
      repeat
        gmp.sleep(0.05)
      until hits:load() >= enough
      assert(gmp.signal.send(wrk.pid, "INT"))
      local report = finish(wrk)
      assert.matches("[1-9]%d* requests in", report)
      assert.not_matches("errors", report)
      assert.not_matches("Non%-2xx", report)
    end)
  end)

  it("serves curl and Go's client through nginx", function()
    local server <close> = serving.start(app)
    local proxy <close> = nginx.prepare(([[
      init_worker_by_lua_block { io.stdout:write("ready\n") io.stdout:flush() }
      upstream app { server %s; keepalive 20; }
      server {
        listen $address;
        client_max_body_size 8m;
        location / {
          proxy_pass http://app;
          proxy_http_version 1.1;
          proxy_set_header Connection "";
          proxy_request_buffering off;
        }
      }]]):format(server.address))
    local child <close> = assert(gmp.process.start(proxy.argv))
    assert.equal("ready", child.stdout:read())
    check_with_curl("http://" .. proxy.address)
    run(go_client, "http://" .. proxy.address, "docs")
  end)
end)
