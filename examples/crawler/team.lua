-- Has pages read by other processes (worker.lua), through two durable queues. The crawler itself
-- keeps the list of pages and the rate, so the site sees one polite visitor.
local gmp = require "gmp"

local WORKER = arg[0]:gsub("[^/]*$", "crawler/worker.lua", 1)

---@class crawler.Team
---@field url string Of the NATS server.
---@field crawl string The name that its queues begin with.
---@field counts table<integer, integer> Pages read, by the worker's process number.
---@field private waiting table<integer, gmp.Chan>
---@field private [string] any
local Team = {}
Team.__index = Team

--- Starts a server on loopback, and returns its URL. Debian keeps the program out of users' PATH.
---@return string
function Team:start_server()
  self.folder = assert(gmp.fs.tempdir())
  local command = 'PATH=$PATH:/usr/sbin exec nats-server -js -a 127.0.0.1 -p -1 -sd "$0"'
  self.server = assert(gmp.process.start { "sh", "-c", command, self.folder })
  local log = ""
  repeat
    log = log
      .. (self.server.stderr:read "L" or error("--processes needs nats-server:\n" .. log, 0))
  until log:find "Server is ready"
  return "nats://" .. log:match "client connections on (%S+)"
end

---@param concurrency integer
function Team:start_worker(concurrency)
  local first = 0
  while arg[first - 1] do
    first = first - 1
  end
  local argv = { arg[first], WORKER, self.url, self.crawl, tostring(concurrency) }
  local worker = assert(gmp.process.start(argv, { stdout = "inherit", stderr = "inherit" }))
  table.insert(self.workers, worker)
end

--- A page may be read twice. Only its first result finds somebody waiting.
---@param results gmp.Chan
function Team:collect(results)
  for job in results:iter() do
    local result = job.value
    if self.waiting[result.id] then
      self.waiting[result.id]:send(result.page)
      self.waiting[result.id] = nil
      self.counts[result.worker] = (self.counts[result.worker] or 0) + 1
    end
    job:ack()
  end
end

--- Raises once all of our own workers have died.
function Team:watch()
  for _, worker in ipairs(self.workers) do
    worker:wait()
  end
  assert(self.is_closing, "every worker has ended")
end

---@param url crawler.Url
---@return crawler.Page
function Team:read(url)
  local id, result = self.last_id + 1, gmp.chan(1)
  self.last_id, self.waiting[id] = id, result
  assert(self.wanted:put { id = id, url = url, timeout = self.timeout })
  return (result:recv())
end

function Team:close()
  self.is_closing = true
  for _, worker in ipairs(self.workers) do
    worker:close()
  end
  if self.results then
    self.wanted:delete()
    self.results:delete()
    self.nc:close()
  end
  if self.server then
    self.server:close()
    gmp.fs.remove(self.folder, { recursive = true })
  end
  self.workers, self.results, self.server = {}, nil, nil
end
Team.__close = Team.close

---@param options table<string, any> The crawler's.
function Team:open(options)
  self.url = options.nats or self:start_server()
  self.nc = assert(gmp.nats.connect(self.url))
  self.wanted = assert(self.nc:queue(self.crawl .. ".wanted", { ack_wait = self.timeout + 1 }))
  self.results = assert(self.nc:queue(self.crawl .. ".results", { prefetch = 64 }))
  for _ = 1, options.processes do
    self:start_worker(math.ceil(options.concurrency / options.processes))
  end
  gmp.go(self.collect, self, self.results:chan())
  gmp.go(self.watch, self)
end

--- A team that has yet to be opened, as a `<close>` value.
---@param timeout number For each request.
---@return crawler.Team
return function(timeout)
  local crawl = ("crawl.%d.%d"):format(os.time(), gmp.process.pid())
  local team = { crawl = crawl, timeout = timeout, last_id = 0 }
  team.workers, team.waiting, team.counts = {}, {}, {}
  return setmetatable(team, Team)
end
