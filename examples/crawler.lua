-- crawler.lua [OPTION VALUE]... [URL]: a polite crawler. It follows the links within one site.
--
--   --concurrency 8   requests at once        --timeout 5s      for each request
--   --rate 200        requests a second       --max-pages 200
--   --processes 3     share the requests among worker processes, through NATS
--   --nats URL        that server, so that other machines can join; default: one on loopback
--
-- With a URL the rate is 2 unless you say otherwise. Without one it crawls a generated site on
-- loopback, which answers 429 past --site-rate (250) requests a second: try --rate 5000.
package.path = arg[0]:gsub("[^/]*$", "?.lua;", 1) .. package.path
local gmp = require "gmp"
local links = require "crawler.links"
local new_team = require "crawler.team"
local pages = require "crawler.pages"
local site = require "crawler.site"

local ATTEMPTS, LONGEST_PAUSE = 8, 60

---@param message string
local function refuse(message)
  io.stderr:write("crawler: ", message, "\n")
  os.exit(2)
end

---@param text string
local function count(text)
  return math.tointeger(tonumber(text))
end

---@param text string
local function duration(text)
  return tonumber(text) or require("gmp.duration").parse(text)
end

---@return table<string, any>
local function read_options()
  local readers = {
    concurrency = count,
    processes = count,
    rate = tonumber,
    timeout = duration,
    ["max-pages"] = count,
    ["site-rate"] = tonumber,
  }
  local options = { concurrency = 8, timeout = 5, ["max-pages"] = 200, ["site-rate"] = 250 }
  local words = table.move(arg, 1, #arg, 1, {})
  while #words > 0 do
    local word = table.remove(words, 1)
    local name, text = word:match "^%-%-([^=]+)=?(.*)"
    if name == "nats" then
      options.nats = text ~= "" and text or table.remove(words, 1) or refuse "--nats needs a URL"
    elseif name and readers[name] then
      local value = readers[name](text ~= "" and text or table.remove(words, 1) or "")
      options[name] = value and value > 0 and value or refuse(word .. " needs a positive value")
    elseif word:find "^%-" or options.url then
      refuse(("unexpected '%s': the top of %s lists the options"):format(word, arg[0]))
    else
      options.url = word:find "://" and word or "http://" .. word
    end
  end
  options.rate = options.rate or options.url and 2 or 200
  options.processes = options.processes or options.nats and 1
  return options
end

local options = read_options()
local local_site <close> = not options.url
  and site.start(options["max-pages"], options["site-rate"])
local start_url = links.parse(local_site and local_site.url or options.url)
  or refuse(options.url .. " is not an http:// URL")

local group = gmp.group { limit = options.concurrency }
local rate = gmp.rate(options.rate)
local parsers <close> = gmp.pool()
local team <close> = options.processes and new_team(options.timeout)
if team then
  team:open(options)
  if options.nats then
    print("To join from elsewhere: lua examples/crawler/worker.lua NATS_URL " .. team.crawl)
  end
end

-- The group's tasks are siblings, so they share these without a lock.
local seen, found, fetched, failed, throttled = {}, 0, 0, 0, 0

--- Fetches a page, backing off for as long as the site asks.
---@param url crawler.Url
---@return crawler.Page
local function fetch(url)
  local page
  for _ = 1, ATTEMPTS do
    rate:wait()
    page = team and team:read(url) or pages.read(url, options.timeout, parsers)
    if page.status ~= 429 then
      break
    end
    throttled = throttled + 1
    gmp.sleep(math.min(tonumber((page.retry_after or ""):match "^%d+$" or 1), LONGEST_PAUSE))
  end
  return page
end

local visit

---@param url? crawler.Url
local function discover(url)
  if url and url.authority == start_url.authority and not seen[url.target] then
    if found < options["max-pages"] then
      seen[url.target], found = true, found + 1
      group:go(visit, url) -- Returns at once, even at the limit.
    end
  end
end

---@param url crawler.Url
function visit(url)
  local page = fetch(url)
  if not page.status or page.status >= 400 then
    failed = failed + 1
    io.stderr:write(
      ("\r%-60s\n"):format(url.target .. ": " .. (page.why or "status " .. page.status))
    )
    return
  end
  fetched = fetched + 1
  for _, link in ipairs(page.links) do
    discover(link)
  end
end

local started = gmp.now()

local function show_progress()
  local line = "\r%d of %d pages, %d failed, %d answered 429, %.1f s"
  io.write(line:format(fetched, found, failed, throttled, gmp.now() - started))
  io.flush()
end

discover(start_url)
do
  local _ <close> = gmp.task(function()
    for _ in gmp.ticker("100ms"):iter() do
      show_progress()
    end
  end)
  group:wait()
end
show_progress()
print()
if team then
  team:close()
  for pid, read in pairs(team.counts) do
    print(("process %d read %d"):format(pid, read))
  end
end
if failed > 0 then
  os.exit(1)
end
