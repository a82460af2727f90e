-- One request for a page, and what the crawler needs to know of the answer. The result is plain
-- data, so it can be worked out in another process.
local http = require "gmp.http"
local links = require "crawler.links"

local HEADERS = { ["User-Agent"] = "gmp-example-crawler" }

local pages = {}

---@class crawler.Page
---@field status? integer Nil if there was no response.
---@field why? string Why there was none.
---@field retry_after? string
---@field links crawler.Url[]

---@param url crawler.Url
---@param response gmp.http.Response
---@param parsers gmp.Pool
---@return crawler.Url[]
local function links_of(url, response, parsers)
  if response.status >= 400 then
    return {}
  elseif response.headers.location then
    return { links.resolve(url, response.headers.location) }
  elseif (response.headers["content-type"] or "html"):lower():find "html" then
    return parsers:run(links.extract, url, response.body)
  end
  return {}
end

---@param url crawler.Url
---@param timeout number
---@param parsers gmp.Pool
---@return crawler.Page
function pages.read(url, timeout, parsers)
  local response, why = http.request {
    url = "http://" .. url.authority .. url.target,
    headers = HEADERS,
    timeout = timeout,
    redirects = 0, -- The crawler takes one for a link, so it stays within its site and its rate.
  }
  if not response then
    return { why = why, links = {} }
  end
  return {
    status = response.status,
    retry_after = response.headers["retry-after"],
    links = links_of(url, response, parsers),
  }
end

return pages
