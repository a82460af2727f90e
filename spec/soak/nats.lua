-- nats.lua [JOBS]: three worker processes share a queue on a three-node cluster. One is killed with
-- a job in hand, and the queue's leading node is killed and restarted. No stored job may be lost.
local brokers = require "spec.support.brokers"
local cjson = require "cjson"
local gmp = require "gmp"
local support = require "spec.support"

local JOBS = math.tointeger(tonumber(arg[1] or 100000)) or error "JOBS must be a whole number"
local WORKERS, PUTTERS, PATIENCE = 3, 64, 60

-- A worker prints each job before it acknowledges it. The doomed one hangs when it is told to.
local WORKER = [[
  local gmp = require "gmp"
  local queue = assert(assert(gmp.nats.connect %q):queue("soak", { prefetch = 32 }))
  local is_doomed = false
  gmp.go(function()
    is_doomed = gmp.fs.stdin:read "l" or os.exit()
  end)
  io.stdout:setvbuf "line"
  print "ready"
  for job in queue:chan():iter() do
    if is_doomed then
      print "holding"
      gmp.fs.stdin:read "a"
      os.exit()
    end
    print(job.value.number)
    job:ack()
  end]]

local started = gmp.now()
local stored, done, stored_count, done_count, repeats = {}, {}, 0, 0, 0
local allowed = 0 -- The putters stop here, so that each fault meets work in progress.

local function say(format, ...)
  print(("%5.1f s  " .. format):format(gmp.now() - started, ...))
  io.flush()
end

local function await(what, condition)
  local progress, since = -1, 0
  while not condition() do
    if stored_count + done_count > progress then
      progress, since = stored_count + done_count, gmp.now()
    end
    if gmp.now() - since > PATIENCE then
      error(("no progress towards %s: %d stored, %d done"):format(what, stored_count, done_count))
    end
    gmp.sleep "5ms"
  end
end

local nodes <close> = brokers.cluster()
local nc <close> = assert(gmp.nats.connect(nodes.url))
local queue = assert(nc:queue("soak", { ack_wait = JOBS < 10000 and 1 or 5 }))

local function describe_cluster()
  local text = nc:request("$JS.API.STREAM.INFO.gmp-soak", "", 1, { raw = true })
  local cluster = text and cjson.decode(text).cluster
  return cluster and cluster.leader and cluster
end

local function is_whole()
  local replicas = (describe_cluster() or {}).replicas or {}
  return #replicas == 2 and replicas[1].current and replicas[2].current
end

local function listen(worker)
  local function read_line()
    return worker.child.stdout:read "l"
  end
  for line in read_line do
    local number = math.tointeger(tonumber(line))
    if not number then
      worker.state = line
    elseif done[number] then
      repeats = repeats + 1
    else
      done[number], done_count, worker.count = true, done_count + 1, worker.count + 1
    end
  end
end

local workers = {}
for i = 1, WORKERS do
  local argv = { support.lua, "-e", WORKER:format(nodes.url) }
  workers[i] = { child = assert(gmp.process.start(argv, { stderr = "inherit" })), count = 0 }
  gmp.go(listen, workers[i])
end
for _, worker in ipairs(workers) do
  await("a worker's start", function()
    return worker.state == "ready"
  end)
end
await("three replicas", is_whole)
say("three nodes and %d workers are up", WORKERS)

local next_number = 0
for _ = 1, PUTTERS do
  gmp.go(function()
    while next_number < JOBS do
      if next_number < allowed then
        next_number = next_number + 1
        local number = next_number
        assert(queue:put { number = number })
        stored[number], stored_count = true, stored_count + 1
      else
        gmp.sleep "10ms"
      end
    end
  end)
end

local function run_to(percent, headroom)
  allowed = JOBS * (percent + headroom) // 100
  await(percent .. "%", function()
    return done_count >= JOBS * percent // 100
  end)
end

run_to(20, 5)
assert(workers[1].child.stdin:write "hang\n")
allowed = JOBS * 45 // 100
await("a job for the doomed worker", function()
  if stored_count >= allowed and done_count >= allowed then
    allowed = allowed + 1
  end
  return workers[1].state == "holding"
end)
workers[1].child:close()
say("killed a worker with a job in hand, at %d done", done_count)

run_to(45, 5)
local leader
await("a leader", function()
  leader = (describe_cluster() or {}).leader
  return leader
end)
local node = nodes[tonumber(leader:sub(2))]
allowed = JOBS * 80 // 100
gmp.sleep(JOBS < 10000 and 0.01 or 0.2)
node:stop()
say("killed the leading node %s, at %d stored and %d done", leader, stored_count, done_count)

run_to(70, 10)
node:start()
say("restarted it, at %d done", done_count)

-- Nothing waits for that node to catch up: now and then nats-server 2.10.27 never does.
run_to(100, 0)
await("the last put's answer", function()
  return stored_count == JOBS
end)

local lost = 0
for number in pairs(stored) do
  lost = lost + (done[number] and 0 or 1)
end
for i, worker in ipairs(workers) do
  worker.child:close()
  say("worker %d did %d", i, worker.count)
end
say("%d jobs stored, %d done, %d lost, %d done twice", stored_count, done_count, lost, repeats)
assert(lost == 0 and done_count == JOBS)
