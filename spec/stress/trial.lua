-- Scenarios to run while some resource gives out, and the judge of how they end.
--
-- A scenario checks its own results. It ties its goroutines together with <close> variables and
-- groups, as a careful program does, so the death of one must never leave it waiting for ever.
local scenarios = {}

function scenarios.channels(gmp)
  local numbers <close> = gmp.chan()
  local words <close> = gmp.chan(3)
  for number = 1, 10 do -- More than may park on their stacks.
    gmp.go(function(...)
      numbers:send { select("#", ...) }
    end, table.unpack({}, 1, number == 10 and 70 or 0))
  end
  gmp.go(function()
    gmp.name "speaker"
    for _ = 1, 5 do
      assert(gmp.select { { words, "word" }, gmp.after(60) } == 1)
    end
  end)
  local total = 0
  for _ = 1, 15 do
    local index, value = gmp.select { numbers, words }
    total = total + (index == 1 and value[1] or #value)
  end
  assert(total == 70 + 5 * 4)
  assert(gmp.ticker(1e-4):recv() and not gmp.chan():recv(1e-4))
end

function scenarios.control(gmp)
  local mutex, finished, turns = gmp.mutex(), gmp.waitgroup(), 0
  local cond = gmp.cond(mutex)
  local group <close> = gmp.group { limit = 2 }
  finished:add(3)
  for mine = 1, 0, -1 do
    group:go(function()
      local _ <close> = gmp.defer(finished.done, finished)
      local _ <close> = mutex:lock()
      while turns < mine do
        cond:wait()
      end
      turns = turns + 1
      cond:broadcast()
      gmp.exit()
    end)
  end
  group:go(string.gsub, "x", "x", function()
    gmp.once():call(coroutine.wrap(gmp.yield))
    finished:done()
  end)
  group:wait()
  finished:wait()
  assert(gmp.timeout(1e-4, gmp.sleep, 60) == false and turns == 2)
  local ok, why = pcall(gmp.run, error, { code = 7 })
  assert(not ok and (why.code == 7 or error(why, 0)))
  assert(gmp.dump():find "goroutine" and gmp.stats().goroutines > 0)
end

function scenarios.heaps(gmp)
  local requests <close> = gmp.chan(1)
  local class = gmp.const { __index = { factor = 3 } }
  local group <close> = gmp.group()
  requests:send(setmetatable({ 1, reply = gmp.chan(1) }, class))
  local worker = group:spawn(function()
    local total = 0
    for request in requests:iter() do
      gmp.sleep(1e-4)
      total = total + request[1] * request.factor
      request.reply:send(("x"):rep(100))
    end
    return { total }
  end)
  group:go(function()
    local request = setmetatable({ 2, reply = gmp.chan() }, class)
    requests:send(request)
    assert(#request.reply:recv() == 100)
    requests:close()
  end)
  group:wait()
  assert(worker:wait()[1] == 9)
end

function scenarios.spawn(gmp)
  local results <close> = gmp.chan()
  gmp.spawn(function(word)
    gmp.lock_thread()
    results:send { word }
  end, "word")
  assert(results:recv()[1] == "word")
end

function scenarios.pool(gmp)
  local pool <close> = gmp.pool { size = 2, init = os.time }
  local squares = pool:map(function(number)
    gmp.yield()
    return { number * number }
  end, { 1, 2, 3 })
  assert(squares[3][1] == 9)
  local ok, why = pcall(pool.run, pool, error, "boom", 0)
  assert(not ok and (why == "boom" or error(why, 0)))
end

function scenarios.frozen(gmp)
  local replies <close> = gmp.chan(2)
  replies:send { "queued" }
  local inner = gmp.freeze { list = { 1.5, ("x"):rep(600) } }
  local source = setmetatable({ replies = replies, list = inner.list }, { __index = { unit = 2 } })
  source[source] = { id = 1 << 40 }
  local frozen = gmp.freeze(source)
  assert(gmp.offload(function(list)
    frozen.replies:send(frozen[frozen])
    return list
  end, frozen.list) == inner.list)
  assert(replies:recv()[1] == "queued" and replies:recv().id == 1 << 40)
  assert(#frozen.list[2] == 600 and gmp.thaw(frozen).unit == 2)
  local ok, why = pcall(gmp.freeze, { { print } })
  assert(not ok and (why:find "t%[1%]%[1%]" or error(why, 0)))
end

-- A run that has failed may have left a task behind, so the next has a store of its own.
local store_runs = 0

function scenarios.store(gmp)
  store_runs = store_runs + 1
  local name = "store " .. store_runs
  local store = gmp.shared(name, gmp.store, { max_bytes = 1 << 14 })
  local group <close> = gmp.group()
  store:clear()
  store:set("long", ("x"):rep(5000), 60)
  assert(store:add("cycle", { store }) and store:incr(1, 1, 60) == 1)
  group:spawn(function()
    assert(gmp.shared(name, error):get("cycle")[1] == store)
    store:incr(1)
  end)
  store:update(1, function(count)
    group:go(store.incr, store, 1)
    gmp.yield()
    return count + 1
  end)
  group:wait()
  assert(store:fetch("new", table.pack, 60)[1] == "new" and #store:get "long" == 5000)
  assert(store:get(1) == 4 and #store:keys() == 4)
  local texts, text = gmp.store(), ("x"):rep(1 << 14) -- Lua 5.5 shares a text of this length.
  texts:set(1, text)
  texts:set(2, { text, text .. "y" })
  assert(texts:get(1) == text and texts:get(2)[1] == text)
end

function scenarios.services(gmp)
  local function init(number)
    gmp.group():spawn(gmp.sleep, 60)
    gmp.task(gmp.sleep, 60)
    return number
  end
  local function sum()
    return gmp.state() + gmp.context().id
  end
  local pool <close> = gmp.pool { size = 2, init = init, args = { 40 } }
  assert(gmp.with({ id = 2 }, pool.each, pool, sum)[2] == 42)
  local heap = pool:on "key"
  assert(gmp.with({ id = 1 }, gmp.run, heap.run, heap, sum) == 41)
  local resources <close> = gmp.resources { open = gmp.chan, size = 1 }
  assert(resources:use(type) == "userdata")
  local errors = {}
  local group <close> = gmp.group {
    limit = 1,
    on_error = function(err)
      errors[#errors + 1] = err
    end,
  }
  local tasks = { group:spawn(error, "boom", 0), group:go(resources.use, resources, error, 0) }
  group:wait()
  for i, task in ipairs(tasks) do
    local _, why = pcall(task.wait, task)
    assert(task:traceback() and (why == "boom" or type(why) == "userdata" or error(why, 0)))
    assert(errors[i] or error "not enough memory for on_error, so it was reported")
  end
end

-- Only the end of a slice can stop these.
function scenarios.loops(gmp)
  local group <close> = gmp.group()
  local started = gmp.chan(1)
  local function spin()
    started:trysend(true)
    while true do
    end
  end
  gmp.config { slice = 0.001 }
  gmp.select { started, group:spawn(spin):done() }
  assert(gmp.timeout(1e-3, spin) == false)
  group:cancel()
end

function scenarios.sockets(gmp)
  local listener <close> = assert(gmp.net.listen("tcp", "127.0.0.1:0"))
  local udp <close> = assert(gmp.net.udp "127.0.0.1:0")
  assert(udp:sendto("datagram", assert(udp:addr())))
  assert(assert(udp:recvfrom()) == "datagram")
  local group <close> = gmp.group()
  assert(gmp.net.resolve "localhost")
  local conn <close> = assert(gmp.net.dial("tcp", (assert(listener:addr()))))
  local latest
  repeat -- After a shortage, dial tries again from another port.
    latest = assert(listener:accept())
  until assert(latest:peer()) == assert(conn:addr())
  local accepted <close> = latest
  group:spawn(function()
    assert(accepted:write(assert(accepted:read "l"), "!"))
    assert(accepted:shutdown())
  end)
  group:go(function()
    assert(conn:write "hello\n")
    assert(assert(conn:read "a") == "hello!")
  end)
  group:wait()
end

-- Lua's own buffers stay broken if memory runs out as the first large one is made.
assert(("x"):rep(1 << 14))

local path = os.tmpname()
os.remove(path)

function scenarios.system(gmp)
  assert(gmp.fs.write(path, "text"))
  assert(assert(gmp.fs.read(path)) == "text")
  assert(assert(gmp.process.run({ "cat" }, { stdin = "input" })).stdout == "input")
end

function scenarios.buffers(gmp)
  local buffer = gmp.buffer(5000)
  local view = buffer:slice(2, 9):view "i16"
  buffer:pack(10, "s2", ("x"):rep(100))
  gmp.offload(function()
    view[4] = -1
  end)
  assert(gmp.fs.write(path, buffer))
  local copy, file <close> = gmp.buffer(buffer), assert(gmp.fs.open(path))
  copy:fill(0)
  assert(assert(file:read_into(copy)) == 5000)
  local number, text = copy:unpack(8, "i2s2")
  assert(number == -1 and #text == 100)
end

function scenarios.topics(gmp)
  local topic <close> = gmp.topic()
  local group <close> = gmp.group()
  local function count(subscription)
    local _ <close> = subscription
    local total = 0
    for record in subscription:iter() do
      total = total + #record.text
    end
    return total
  end
  local latest = topic:subscribe { capacity = 1, on_full = "drop" }
  local near = group:go(count, topic:subscribe { capacity = 4 })
  local far = group:spawn(count, topic:subscribe())
  group:go(function()
    for size = 1, 8 do
      topic:publish { text = ("x"):rep(size) }
    end
    topic:close()
  end)
  group:wait()
  assert(near:wait() == 36 and far:wait() == 36 and count(latest) == 8)
end

function scenarios.sandbox(gmp)
  local out = gmp.chan(1)
  local box <close> = gmp.sandbox { globals = { out = out } }
  local ok, result = box:run("gmp.go(out.send, out, { ... }) return { out:recv()[1] }", "text")
  assert(ok, result == "memory" and "not enough memory" or result)
  assert(result[1] == "text")
end

function scenarios.worlds(gmp)
  local w <close> = gmp.world { seed = 1 }
  local rate, moved = gmp.rate(1), 0
  local function move()
    local _ <close> = gmp.defer(gmp.sleep, 1)
    rate:wait()
    assert(gmp.timeout(60, gmp.real.timeout, 60, gmp.select, { gmp.after(1) }))
    local elapsed = gmp.frame()
    moved = moved + elapsed
  end
  local task = w:task(function()
    local group <close> = gmp.group { limit = 1 }
    group:go(move)
    group:go(move)
    group:wait()
  end)
  w:go(function()
    local _ <close> = gmp.defer(gmp.frame)
    gmp.sleep(60)
  end)
  for _ = 1, 12 do
    w:advance(1)
    w:step(60)
  end
  task:wait()
  assert(moved == 2)
  w:go(error, "expected", 0)
  local _, why = pcall(w.step, w, 60)
  assert(why == "expected", why or "not enough memory") -- That is reported, if it cannot be kept.
end

function scenarios.host(gmp)
  assert(gmp.pollfd())
  local _ <close> = assert(gmp.trace(path))
  local task <close> = gmp.task(math.abs, -1)
  gmp.step()
  assert(task:wait() == 1)
  gmp.test(function()
    gmp.sleep "1m"
  end)
end

function scenarios.native()
  package.preload["native scenario"]()
end

local SHORTAGES = {
  "not enough memory",
  "out of threads, descriptors or address space",
  "Cannot allocate memory",
  "No buffer space available",
  "Too many open files",
  "Resource temporarily unavailable",
  "cannot lock the thread",
  "module 'lpeg' not found", -- All that Lua's searcher says when it has no descriptor.
  "failed to map segment", -- And what the dynamic loader says when it has no address space.
  "stack overflow", -- These two are Lua's words for a stack that could not grow.
  "too many results to unpack",
}

local function names_a_shortage(why)
  for _, words in ipairs(SHORTAGES) do
    if tostring(why):find(words, 1, true) then
      return true
    end
  end
end

-- `call(fn, ...)` calls fn during the shortage, and returns whether that was felt, followed by the
-- results of pcall. The scenario must succeed or raise an error that names the cause, and then
-- succeed once the shortage is over. Returns whether it succeeded the first time.
return function(name, call)
  local scenario = name == "open" and scenarios.pool or assert(scenarios[name], name)
  local felt, ok, why
  if name == "open" then
    felt, ok, why = call(require, "gmp")
  else
    felt, ok, why = call(scenario, (require "gmp"))
  end
  if not (ok or felt and names_a_shortage(why)) then
    error(why, 0)
  end
  local gmp = require "gmp"
  gmp.config { on_error = function() end } -- The first run may have left goroutines to fail.
  pcall(gmp.yield)
  scenario(gmp)
  os.remove(path)
  return ok
end
