-- crawler.lua [OPTION VALUE]... [URL]: a polite crawler. It follows the links within one site.
--
--   --concurrency 8   requests at once        --timeout 5s      for each request
--   --rate 200        requests a second       --max-pages 200
--
-- With a URL the rate is 2 unless you say otherwise. Without one it crawls a generated site on
-- loopback, which answers 429 past --site-rate (250) requests a second: try --rate 5000.
package.path = arg[0]:gsub("[^/]*$", "?.lua;", 1) .. package.path
local gmp = require "gmp"
local http = require "crawler.http"
local links = require "crawler.links"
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
    if name and readers[name] then
      local value = readers[name](text ~= "" and text or table.remove(words, 1) or "")
      options[name] = value and value > 0 and value or refuse(word .. " needs a positive value")
    elseif word:find "^%-" or options.url then
      refuse(("unexpected '%s': the top of %s lists the options"):format(word, arg[0]))
    else
      options.url = word:find "://" and word or "http://" .. word
    end
  end
  options.rate = options.rate or options.url and 2 or 200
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

-- The group's tasks are siblings, so they share these without a lock.
local seen, found, fetched, failed, throttled = {}, 0, 0, 0, 0

--- Fetches a page, backing off for as long as the site asks.
---@param url crawler.Url
---@return crawler.Response? response
---@return string? why
local function fetch(url)
  for _ = 1, ATTEMPTS do
    rate:wait()
    local finished, response, why = gmp.timeout(options.timeout, http.get, url)
    if not finished then
      return nil, "timeout"
    elseif not response or response.status ~= 429 then
      return response, why
    end
    throttled = throttled + 1
    local pause = (response.headers["retry-after"] or ""):match "^%d+$"
    gmp.sleep(math.min(tonumber(pause or 1), LONGEST_PAUSE))
  end
  return nil, "status 429"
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
  local response, why = fetch(url)
  if not response or response.status >= 400 then
    failed = failed + 1
    why = response and "status " .. response.status or why
    io.stderr:write(("\r%-60s\n"):format(url.target .. ": " .. why))
    return
  end
  fetched = fetched + 1
  if response.headers.location then
    discover(links.resolve(url, response.headers.location))
  elseif (response.headers["content-type"] or "html"):lower():find "html" then
    for _, link in ipairs(parsers:run(links.extract, url, response.body)) do
      discover(link)
    end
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
if failed > 0 then
  os.exit(1)
end
