-- One request for a page, and what the crawler needs to know of the answer. The result is plain
-- data, so it can be worked out in another process.
local gmp = require "gmp"
local http = require "crawler.http"
local links = require "crawler.links"

local pages = {}

---@class crawler.Page
---@field status? integer Nil if there was no response.
---@field why? string Why there was none.
---@field retry_after? string
---@field links crawler.Url[]

---@param url crawler.Url
---@param response crawler.Response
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
  local finished, response, why = gmp.timeout(timeout, http.get, url)
  if not finished or not response then
    return { why = finished and why or "timeout", links = {} }
  end
  return {
    status = response.status,
    retry_after = response.headers["retry-after"],
    links = links_of(url, response, parsers),
  }
end

return pages
