-- examples/service, against a redis-server of its own. Each spec runs a copy, whose files it edits.
local gmp = require "gmp"
local serving = require "spec.support.serving"
local sockets = require "spec.support.sockets"
local support = require "spec.support"

local fs, net, process = gmp.fs, gmp.net, gmp.process

local POP = serving.request "POST /queues/jobs/pop"

-- The process group ends when its input does, so it never outlives these specs.
local TETHER = [[
  exec 3<&0
  { read -r _ <&3; kill -KILL 0; } >/dev/null 2>&1 &
  exec "$@"]]

local function launch(...)
  local child = assert(process.start({ "sh", "-c", TETHER, "sh", ... }, { group = true }))
  child.stdout:settimeout(support.timeout)
  return child
end

describe("the service example", function()
  local root, redis_server, redis_address, redis
  local folder, service, address, logged, clients

  local function dial(to)
    local conn = assert(net.dial("tcp", to))
    conn:settimeout(support.timeout)
    return conn
  end

  local function ask(conn, line)
    assert(conn:write(line, "\r\n"))
    return assert(conn:read())
  end

  --- The status, and the body if there is one.
  local function reply_on(conn)
    local reply = serving.reply(conn)
    return table.concat({ reply.status, reply.body }, " ")
  end

  local function call(conn, line, body)
    assert(conn:write(serving.request(line, nil, body)))
    return reply_on(conn)
  end

  local function redis_info(section, field)
    local size = tonumber(ask(redis, "INFO " .. section):sub(2))
    return tonumber(assert(redis:read(size + 2)):match(field .. "[:=](%d+)"))
  end

  local function await_blocked(count)
    repeat
    until redis_info("clients", "blocked_clients") == count
  end

  --- Reads the log up to the next line that matches, and returns the captures.
  local function await_log(pattern)
    repeat
      local line, why = service.stdout:read()
      logged[#logged + 1] = line or error(why .. " before " .. pattern .. service.stderr:read "a")
    until line:find(pattern)
    return logged[#logged]:match(pattern)
  end

  local function edit(name, pattern, replacement)
    local text, count = assert(fs.read(folder .. name)):gsub(pattern, replacement)
    assert.equal(1, count)
    assert(fs.write(folder .. name, text))
  end

  local function set(name, value)
    edit("settings.conf", "\n" .. name .. " = [^\n]*", ("\n%s = %q"):format(name, value))
  end

  local function signal(name, pattern)
    assert(gmp.signal.send(service.pid, name))
    return await_log(pattern)
  end

  local function start(settings, other_redis, ...)
    set("request_timeout", "1h")
    set("cache_ttl", "1h")
    set("drain", "1h")
    for name, value in pairs(settings or {}) do
      set(name, value)
    end
    service =
      launch(support.lua, folder .. "main.lua", other_redis or redis_address, "127.0.0.1:0", ...)
    address = await_log "^listening on (.+)"
  end

  local function connect()
    clients[#clients + 1] = dial(address)
    return clients[#clients]
  end

  --- A connection to each of the two heaps.
  local function connect_to_both()
    local by_heap = {}
    repeat
      local conn = connect()
      assert.equal("200 pong", call(conn, "GET /ping"))
      by_heap[tonumber(await_log "command=PING heap=(%d)")] = conn
    until by_heap[1] and by_heap[2]
    return by_heap[1], by_heap[2]
  end

  local function metrics(conn)
    local series = {}
    for name, count in call(conn, "GET /metrics"):gmatch "(%S+) (%d+)\n" do
      series[name] = tonumber(count)
    end
    return series
  end

  local function await_exit()
    await_log "event=stopped$"
    assert.equal(0, service:wait(support.timeout))
    assert.equal("", service.stderr:read "a")
  end

  lazy_setup(function()
    local reserved, _ <close> = sockets.reserved()
    root, redis_address = assert(fs.tempdir()), reserved
    local port = redis_address:match "%d+$"
    redis_server =
      launch("redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", root)
    repeat
    until assert(redis_server.stdout:read()):find "Ready to accept"
    redis = dial(redis_address)
  end)

  lazy_teardown(function()
    redis_server:close()
    redis:close()
    assert(fs.remove(root, { recursive = true }))
  end)

  before_each(function()
    folder, service, logged, clients = assert(fs.tempdir(root)) .. "/service/", nil, {}, {}
    assert(fs.mkdir(folder))
    for _, name in ipairs(assert(fs.list "examples/service")) do
      assert(fs.copy("examples/service/" .. name, folder .. name))
    end
    await_blocked(0)
    assert.same({ "+OK", "+OK" }, { ask(redis, "FLUSHALL"), ask(redis, "CONFIG RESETSTAT") })
  end)

  after_each(function()
    local _ <close> = service
    if logged[1] and not logged[#logged]:find "event=stopped$" then
      signal("TERM", "event=draining$")
      await_exit()
    end
    for _, conn in ipairs(clients) do
      conn:close()
    end
  end)

  it("reloads its settings in every heap on SIGHUP, and keeps them after a mistake", function()
    start { max_value = 3 }
    local function accepts_four(one, two)
      return call(one, "PUT /values/k", "four") .. ", " .. call(two, "PUT /values/k", "four")
    end
    local one, two = connect_to_both()
    assert.equal("413 too long, 413 too long", accepts_four(one, two))
    set("max_value", 4)
    signal("HUP", "event=reloaded what=settings")
    assert.equal("204, 204", accepts_four(one, two))
    set("max_value", 1)
    set("cache_ttl", "soon")
    assert.matches("cache_ttl", signal("HUP", "event=reload_failed (.*)"))
    assert.equal("204, 204", accepts_four(one, two))
  end)

  it("has one cache for all heaps, from which a write removes its key", function()
    start()
    local one, two = connect_to_both()
    assert.equal("404 not found", call(one, "GET /values/k"))
    assert.equal("204", call(two, "PUT /values/k", "old value"))
    assert.equal("200 old value", call(one, "GET /values/k"))
    assert.equal("+OK", ask(redis, "SET value:k unseen"))
    assert.equal("200 old value", call(two, "GET /values/k"))
    assert.equal("204", call(one, "PUT /values/k", "new"))
    for _, conn in ipairs { one, two } do
      assert(conn:write(serving.request("GET /values/k"):rep(10)))
    end
    for _, conn in ipairs { one, two } do
      for _ = 1, 10 do
        assert.equal("200 new", reply_on(conn))
      end
    end
    assert.equal(3, redis_info("commandstats", "cmdstat_get:calls"))
  end)

  it("lets a cached value expire", function()
    start { cache_ttl = "0" }
    local conn = connect()
    assert.equal("404 not found", call(conn, "GET /values/k"))
    assert.equal("+OK", ask(redis, "SET value:k seen"))
    assert.equal("200 seen", call(conn, "GET /values/k"))
  end)

  it("counts the requests of all heaps by their labels", function()
    start()
    local one, two = connect_to_both()
    for _, conn in ipairs { one, two, one } do
      call(conn, "GET /values/absent")
      assert.equal("404 Not Found\n", call(conn, "GET /shout/" .. math.random(1000)))
    end
    assert.same({
      cache_misses_total = 1,
      redis_dials_total = 1,
      ['requests_total{command="GET",status="404"}'] = 3,
      ['requests_total{command="PING",status="200"}'] = #clients,
    }, metrics(two))
  end)

  it("shares a few Redis connections among many requests", function()
    start { heaps = 1, redis_connections = 2 }
    for _ = 1, 5 do
      assert(connect():write(POP))
      await_log "event=redis command=BLPOP"
    end
    await_blocked(2)
    assert.equal(":5", ask(redis, "RPUSH queue:jobs a b c d e"))
    local replies = {}
    for index, conn in ipairs(clients) do
      replies[index] = reply_on(conn)
    end
    table.sort(replies)
    assert.same({ "200 a", "200 b", "200 c", "200 d", "200 e" }, replies)
    assert.equal(2, redis_info("stats", "total_connections_received"))
  end)

  it("replaces a Redis connection whose request timed out, or that broke", function()
    start { heaps = 1, redis_connections = 1 }
    local conn = connect()
    assert.equal("200 1", call(conn, "POST /queues/jobs", "a"))
    set("request_timeout", "20ms")
    signal("HUP", "event=reloaded")
    assert.equal("504 timeout", call(conn, "POST /queues/empty/pop"))
    set("request_timeout", "1h")
    signal("HUP", "event=reloaded")
    assert.equal("200 a", call(conn, "POST /queues/jobs/pop"))
    assert.matches("^:[1-9]", ask(redis, "CLIENT KILL TYPE normal"))
    assert.equal("500 internal error", call(conn, "POST /queues/jobs", "b"))
    await_log 'event=failed error="redis: '
    assert.equal("200 1", call(conn, "POST /queues/jobs", "c"))
  end)

  it("goes on without Redis", function()
    local gone, _ <close> = sockets.reserved()
    start(nil, gone)
    local conn = connect()
    assert.same(
      { "500 internal error", "200 pong" },
      { call(conn, "GET /values/k"), call(conn, "GET /ping") }
    )
    await_log 'event=failed error="redis: .*refused'
  end)

  it("has the request's id in each line that any module logs for it", function()
    start { heaps = 1 }
    local slow, quick = connect(), connect()
    assert(slow:write(POP))
    await_log "command=BLPOP"
    assert.equal("200 1", call(quick, "POST /queues/jobs", "a"))
    assert.equal("200 a", reply_on(slow))
    await_log "event=answered"
    await_log "event=answered"
    local lines = {}
    for index = 2, #logged do
      lines[index - 1] = logged[index]:match "^%d+%-%d+%-%d+T[%d:]+Z (.*)"
    end
    table.sort(lines)
    assert.same({
      "event=answered command=POP heap=1 request=1 status=200",
      "event=answered command=PUSH heap=1 request=2 status=200",
      "event=redis command=BLPOP heap=1 request=1",
      "event=redis command=RPUSH heap=1 request=2",
    }, lines)
  end)

  it("loads new code in every heap on SIGUSR1, and keeps its state and its requests", function()
    start()
    local one, two = connect_to_both()
    assert.equal("404 not found", call(one, "GET /values/k"))
    local waiting = connect()
    assert(waiting:write(POP))
    await_blocked(1)
    edit("commands.lua", '"pong"', '"pang"')
    assert.equal("200 pong", call(one, "GET /ping"))
    signal("USR1", "event=reloaded what=code")
    assert.same({ "200 pang", "200 pang" }, { call(one, "GET /ping"), call(two, "GET /ping") })
    assert.equal("404 not found", call(two, "GET /values/k"))
    assert.equal(1, metrics(two).cache_misses_total)
    assert.equal("200 1", call(one, "POST /queues/jobs", "a"))
    assert.equal("200 a", reply_on(waiting))

    edit("commands.lua", '"pang"', '"unfinished')
    assert.matches("commands.lua:%d+", signal("USR1", "event=reload_failed (.*)"))
    assert.same(
      { "200 pang", "200 pang" },
      { call(one, "GET /ping"), call(connect(), "GET /ping") }
    )
    edit("commands.lua", '"unfinished', '"pung"')
    signal("USR1", "event=reloaded what=code")
    assert.same({ "200 pung", "200 pung" }, { call(one, "GET /ping"), call(two, "GET /ping") })
  end)

  it("lets idle clients go on SIGTERM, and finishes the requests that have begun", function()
    start()
    local idle, busy = connect_to_both()
    assert(busy:write(POP))
    await_blocked(1)
    signal("TERM", "event=draining$")
    assert.same({ nil, "eof" }, { idle:read() })
    assert.equal(":1", ask(redis, "RPUSH queue:jobs last"))
    assert.equal("200 last", reply_on(busy))
    assert.is_true(serving.ends(busy))
    await_exit()
  end)

  it("cancels a request that outlasts the drain", function()
    start { drain = "10ms" }
    local conn = connect()
    assert(conn:write(POP))
    await_blocked(1)
    signal("TERM", "event=canceled heap=%d request=1$")
    assert.same({ nil, "eof" }, { conn:read() })
    await_exit()
  end)

  it("stops waiting for a job when its client goes away", function()
    start()
    local conn = connect()
    assert(conn:write(POP))
    await_blocked(1)
    conn:close()
    await_log "event=canceled"
    await_blocked(0)
  end)

  it("shows its goroutines only on an address that is given for that", function()
    start(nil, nil, "127.0.0.1:0")
    local conn <close> = dial(await_log "event=debugging address=(.+)")
    assert.matches("^200 %d+ goroutines in 3 heaps", call(conn, "GET /dump"))
    assert.matches("^404", call(connect(), "GET /dump"))
  end)

  it("names a mistake in its settings, and does not start", function()
    set("heaps", 0)
    local result =
      support.execute { support.lua, folder .. "main.lua", redis_address, "127.0.0.1:0" }
    assert.equal(1, result.status)
    assert.matches("settings.conf: heaps: expected a positive integer\n$", result.stderr)
  end)
end)
