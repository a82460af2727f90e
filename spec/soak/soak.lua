-- soak.lua [DURATION [VISITS_PER_SECOND [VISITORS]]]: keeps the chat server and the crawler under a
-- light, rude load on loopback, by default for 30 minutes. Fails unless their memory, threads and
-- descriptors stay flat: the peak of the last third must be within a margin of that of the first.
local clients = require "spec.soak.clients"
local gmp = require "gmp"
local lfs = require "lfs"
local process = require "gmp.process"

local SAMPLES = 180
local VISITS_PER_SECOND, VISITORS = tonumber(arg[2] or 40), math.tointeger(arg[3] or 32)
local GAUGES = { "memory", "threads", "descriptors", "mappings" }
local MARGINS = { memory = 4096, threads = 4, descriptors = 24, mappings = 40 }

local duration = tonumber(arg[1]) or assert(require("gmp.duration").parse(arg[1] or "30m"))

local function count(...)
  local total = 0
  for _ in ... do
    total = total + 1
  end
  return total
end

local function measure(pid)
  local folder = "/proc/" .. pid
  local status = assert(gmp.fs.read(folder .. "/status"))
  return {
    memory = tonumber(status:match "VmRSS:%s*(%d+)"),
    threads = tonumber(status:match "Threads:%s*(%d+)"),
    descriptors = count(lfs.dir(folder .. "/fd")) - 2,
    mappings = count(io.lines(folder .. "/maps")),
  }
end

local function start(...)
  local lua = assert(os.getenv "GMP_BUILD", "run this with a build's lua") .. "/lua"
  local child = assert(process.start({ lua, ... }, { stdout = "pipe", stderr = "inherit" }))
  return child, assert(child.stdout:read "l")
end

local function stop(child)
  child:kill "TERM"
  local last_words = child.stdout:read "a"
  assert(child:wait() == 0, "it did not end cleanly")
  return last_words
end

local function peak(samples, gauge, third)
  local most = 0
  for i = (third - 1) * SAMPLES // 3 + 1, third * SAMPLES // 3 do
    most = math.max(most, samples[i][gauge])
  end
  return most
end

local function judge(name, samples)
  local flat = true
  for _, gauge in ipairs(GAUGES) do
    local first, middle, last =
      peak(samples, gauge, 1), peak(samples, gauge, 2), peak(samples, gauge, 3)
    local grew = last > first + MARGINS[gauge]
    print(
      ("%-8s %-12s %8d %8d %8d%s"):format(name, gauge, first, middle, last, grew and " GREW" or "")
    )
    flat = flat and not grew
  end
  return flat
end

io.stdout:setvbuf "line"
local chat <close>, greeting = start("examples/chat.lua", "127.0.0.1:0", "127.0.0.1:0")
local page = assert(chat.stdout:read "l"):match "http://%S+"
local crawler <close> = start "spec/soak/crawls.lua"
local visitors <close> = gmp.group { limit = VISITORS }
local visits, samples = 0, { chat = {}, crawler = {} }

local sampling = gmp.task(function()
  local ticker <close> = gmp.ticker(duration / SAMPLES)
  for i = 1, SAMPLES do
    ticker:recv()
    samples.chat[i], samples.crawler[i] = measure(chat.pid), measure(crawler.pid)
    if i % (SAMPLES // 10) == 0 then
      local progress = "%3d%%  chat %d KiB, crawler %d KiB"
      print(progress:format(100 * i // SAMPLES, samples.chat[i].memory, samples.crawler[i].memory))
    end
  end
end)
local pace <close> = gmp.ticker(1 / VISITS_PER_SECOND)
while gmp.select { pace, sampling:done() } == 1 do
  visitors:ready()
  visits = visits + 1
  if visits % 4 == 1 then
    visitors:go(clients.browse, page, visits)
  else
    visitors:go(clients.visit, greeting:match "^listening on (.+)", visits)
  end
end
sampling:wait()
visitors:wait()

assert(stop(chat) == "drained\n")
io.write(("%d visits to the chat server; %s"):format(visits, stop(crawler)))
print "Peaks in each third (memory in KiB):"
local chat_is_flat = judge("chat", samples.chat)
assert(judge("crawler", samples.crawler) and chat_is_flat, "a resource kept growing")
