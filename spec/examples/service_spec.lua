-- examples/service, against a redis-server of its own. Each spec runs a copy, whose files it edits.
local gmp = require "gmp"
local sockets = require "spec.support.sockets"
local support = require "spec.support"

local fs, net, process = gmp.fs, gmp.net, gmp.process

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

describe("the service example #posix", function()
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

  local function start(settings, other_redis)
    set("request_timeout", "1h")
    set("cache_ttl", "1h")
    set("drain", "1h")
    for name, value in pairs(settings or {}) do
      set(name, value)
    end
    service = launch(support.lua, folder .. "main.lua", other_redis or redis_address, "127.0.0.1:0")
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
      assert.equal("OK pong", ask(conn, "PING"))
      by_heap[tonumber(await_log "command=PING heap=(%d)")] = conn
    until by_heap[1] and by_heap[2]
    return by_heap[1], by_heap[2]
  end

  local function metrics(conn)
    local series = {}
    for _ = 1, tonumber(ask(conn, "METRICS"):match "^OK (%d+)$") do
      local name, count = assert(conn:read()):match "^(%S+) (%d+)$"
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
      return ask(one, "SET k four") .. ", " .. ask(two, "SET k four")
    end
    local one, two = connect_to_both()
    assert.equal("ERROR too long, ERROR too long", accepts_four(one, two))
    set("max_value", 4)
    signal("HUP", "event=reloaded what=settings")
    assert.equal("OK, OK", accepts_four(one, two))
    set("max_value", 1)
    set("cache_ttl", "soon")
    assert.matches("cache_ttl", signal("HUP", "event=reload_failed (.*)"))
    assert.equal("OK, OK", accepts_four(one, two))
  end)

  it("has one cache for all heaps, from which a write removes its key", function()
    start()
    local one, two = connect_to_both()
    assert.equal("ERROR not found", ask(one, "GET k"))
    assert.equal("OK", ask(two, "SET k old value"))
    assert.equal("OK old value", ask(one, "GET k"))
    assert.equal("+OK", ask(redis, "SET value:k unseen"))
    assert.equal("OK old value", ask(two, "GET k"))
    assert.equal("OK", ask(one, "SET k new"))
    for _, conn in ipairs { one, two } do
      assert(conn:write(("GET k\n"):rep(10)))
    end
    for _, conn in ipairs { one, two } do
      assert.equal(("OK new\n"):rep(10), conn:read(70))
    end
    assert.equal(3, redis_info("commandstats", "cmdstat_get:calls"))
  end)

  it("lets a cached value expire", function()
    start { cache_ttl = "0" }
    local conn = connect()
    assert.equal("ERROR not found", ask(conn, "GET k"))
    assert.equal("+OK", ask(redis, "SET value:k seen"))
    assert.equal("OK seen", ask(conn, "GET k"))
  end)

  it("counts the requests of all heaps by their labels", function()
    start()
    local one, two = connect_to_both()
    for _, conn in ipairs { one, two, one } do
      ask(conn, "get absent")
      ask(conn, "SHOUT" .. tostring(conn))
    end
    assert.same({
      cache_misses_total = 1,
      redis_dials_total = 1,
      ['requests_total{command="GET",outcome="refused"}'] = 3,
      ['requests_total{command="PING",outcome="ok"}'] = #clients,
      ['requests_total{command="unknown",outcome="refused"}'] = 3,
    }, metrics(two))
  end)

  it("shares a few Redis connections among many requests", function()
    start { heaps = 1, redis_connections = 2 }
    for _ = 1, 5 do
      assert(connect():write "POP jobs\n")
      await_log "event=redis command=BLPOP"
    end
    await_blocked(2)
    assert.equal(":5", ask(redis, "RPUSH queue:jobs a b c d e"))
    local replies = {}
    for index, conn in ipairs(clients) do
      replies[index] = assert(conn:read())
    end
    table.sort(replies)
    assert.same({ "OK a", "OK b", "OK c", "OK d", "OK e" }, replies)
    assert.equal(2, redis_info("stats", "total_connections_received"))
  end)

  it("replaces a Redis connection whose request timed out, or that broke", function()
    start { heaps = 1, redis_connections = 1 }
    local conn = connect()
    assert.equal("OK 1", ask(conn, "PUSH jobs a"))
    set("request_timeout", "20ms")
    signal("HUP", "event=reloaded")
    assert.equal("ERROR timeout", ask(conn, "POP empty"))
    set("request_timeout", "1h")
    signal("HUP", "event=reloaded")
    assert.equal("OK a", ask(conn, "POP jobs"))
    assert.matches("^:[1-9]", ask(redis, "CLIENT KILL TYPE normal"))
    assert.equal("ERROR internal", ask(conn, "PUSH jobs b"))
    await_log 'event=failed error="redis: '
    assert.equal("OK 1", ask(conn, "PUSH jobs c"))
  end)

  it("goes on without Redis", function()
    local gone, _ <close> = sockets.reserved()
    start(nil, gone)
    local conn = connect()
    assert.same({ "ERROR internal", "OK pong" }, { ask(conn, "GET k"), ask(conn, "PING") })
    await_log 'event=failed error="redis: .*refused'
  end)

  it("has the request's id in each line that any module logs for it", function()
    start { heaps = 1 }
    local slow, quick = connect(), connect()
    assert(slow:write "POP jobs\n")
    await_log "command=BLPOP"
    assert.equal("OK 1", ask(quick, "PUSH jobs a"))
    assert.equal("OK a", slow:read())
    await_log "event=answered"
    await_log "event=answered"
    local lines = {}
    for index = 2, #logged do
      lines[index - 1] = logged[index]:match "^%d+%-%d+%-%d+T[%d:]+Z (.*)"
    end
    table.sort(lines)
    assert.same({
      "event=answered command=POP heap=1 outcome=ok request=1",
      "event=answered command=PUSH heap=1 outcome=ok request=2",
      "event=redis command=BLPOP heap=1 request=1",
      "event=redis command=RPUSH heap=1 request=2",
    }, lines)
  end)

  it("loads new code in every heap on SIGUSR1, and keeps its state and its requests", function()
    start()
    local one, two = connect_to_both()
    assert.equal("ERROR not found", ask(one, "GET k"))
    local waiting = connect()
    assert(waiting:write "POP jobs\n")
    await_blocked(1)
    edit("commands.lua", '"pong"', '"pang"')
    assert.equal("OK pong", ask(one, "PING"))
    signal("USR1", "event=reloaded what=code")
    assert.same({ "OK pang", "OK pang" }, { ask(one, "PING"), ask(two, "PING") })
    assert.equal("ERROR not found", ask(two, "GET k"))
    assert.equal(1, metrics(two).cache_misses_total)
    assert.equal("OK 1", ask(one, "PUSH jobs a"))
    assert.equal("OK a", waiting:read())

    edit("commands.lua", '"pang"', '"unfinished')
    assert.matches("commands.lua:%d+", signal("USR1", "event=reload_failed (.*)"))
    assert.same({ "OK pang", "OK pang" }, { ask(one, "PING"), ask(connect(), "PING") })
    edit("commands.lua", '"unfinished', '"pung"')
    signal("USR1", "event=reloaded what=code")
    assert.same({ "OK pung", "OK pung" }, { ask(one, "PING"), ask(two, "PING") })
  end)

  it("lets idle clients go on SIGTERM, and finishes the requests that have begun", function()
    start()
    local idle, busy = connect_to_both()
    assert(busy:write "POP jobs\n")
    await_blocked(1)
    signal("TERM", "event=draining$")
    assert.same({ nil, "eof" }, { idle:read() })
    assert.equal(":1", ask(redis, "RPUSH queue:jobs last"))
    assert.equal("OK last\n", busy:read "a")
    await_exit()
  end)

  it("cancels a request that outlasts the drain", function()
    start { drain = "10ms" }
    local conn = connect()
    assert(conn:write "POP jobs\n")
    await_blocked(1)
    signal("TERM", "event=canceled heap=%d request=1$")
    assert.same({ nil, "eof" }, { conn:read() })
    await_exit()
  end)

  it("names a mistake in its settings, and does not start", function()
    set("heaps", 0)
    local result =
      support.execute { support.lua, folder .. "main.lua", redis_address, "127.0.0.1:0" }
    assert.equal(1, result.status)
    assert.matches("settings.conf: heaps: expected a positive integer\n$", result.stderr)
  end)
end)
