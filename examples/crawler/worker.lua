-- worker.lua NATS_URL CRAWL [CONCURRENCY]: reads pages for a crawler that was started with
-- --processes or --nats. It can run on any machine, and may join or be killed at any time. It ends
-- when its standard input does.
package.path = arg[0]:gsub("[^/]*$", "../?.lua;", 1) .. package.path
local gmp = require "gmp"
local pages = require "crawler.pages"

local nats_url, crawl = arg[1], assert(arg[2], "usage: worker.lua NATS_URL CRAWL [CONCURRENCY]")
local nc <close> = assert(gmp.nats.connect(nats_url))
local wanted = assert(nc:queue(crawl .. ".wanted"))
local results = assert(nc:queue(crawl .. ".results"))
local parsers <close> = gmp.pool()

-- A job is acknowledged only once its result is stored, so a crash between the two loses nothing.
local function work()
  for job in wanted:chan():iter() do
    local page = pages.read(job.value.url, job.value.timeout, parsers)
    assert(results:put { id = job.value.id, page = page, worker = gmp.process.pid() })
    job:ack()
  end
end

local group = gmp.group()
for _ = 1, tonumber(arg[3] or 8) do
  group:go(work)
end
gmp.go(function()
  gmp.fs.stdin:read "a"
  wanted:close()
end)
group:wait()
