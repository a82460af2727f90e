-- Finding the links in a page, and turning them into URLs. Each heap loads its own copy of this
-- module, and so has its own patterns.
local lpeg = require "lpeg"

local C, Cg, Ct, P, R, S = lpeg.C, lpeg.Cg, lpeg.Ct, lpeg.P, lpeg.R, lpeg.S

local links = {}

---@class crawler.Url
---@field authority string The host in lower case, and the port: an address for net.dial.
---@field target string The path and the query.

---@param word string
local function any_case(word)
  local pattern = P(true)
  for letter in word:gmatch "." do
    pattern = pattern * S(letter .. letter:upper())
  end
  return pattern
end

local space = S " \t\r\n\f"

---@param start string|table
---@param finish string|table
local function span(start, finish)
  return start * (1 - P(finish)) ^ 0
end

---@param keep function What to make of the text.
local function attribute_value(keep)
  local function quoted(quote)
    return quote * keep((1 - P(quote)) ^ 0) * quote
  end
  return space ^ 0 * "=" * space ^ 0 * (quoted '"' + quoted "'" + keep((1 - space - ">") ^ 1))
end

local href = any_case "href" * attribute_value(C)
local other_attribute = (1 - space - S "=>") ^ 1 * attribute_value(P) ^ -1
local anchor = "<" * any_case "a" * space * (href + other_attribute + space) ^ 0
local unseen = span("<!--", "-->") + span("<" * any_case "script", "</" * any_case "script")
local hrefs = Ct((unseen + anchor + 1) ^ 0)

local scheme = R("az", "AZ") * (R("az", "AZ", "09") + S "+-.") ^ 0
local reference = Ct(
  (Cg(scheme / string.lower, "scheme") * ":") ^ -1
    * ("//" * Cg((1 - S "/?#") ^ 0 / string.lower, "authority")) ^ -1
    * Cg((1 - S "?#") ^ 0, "path")
    * Cg(span("?", "#"), "query") ^ -1
)

---@param path string It begins with a slash.
---@return string
local function without_dots(path)
  local kept = {}
  for segment, after in path:gmatch "/([^/]*)()" do
    if segment == ".." then
      table.remove(kept)
    end
    if segment ~= "." and segment ~= ".." then
      kept[#kept + 1] = segment
    elseif after > #path then
      kept[#kept + 1] = ""
    end
  end
  return "/" .. table.concat(kept, "/")
end

--- So that no link can add to the request that fetches it, or send controls to the terminal.
---@param text string
---@return string
local function escape(text)
  return (text:gsub("[^!-~]", function(byte)
    return ("%%%02X"):format(byte:byte())
  end))
end

--- Where `text` leads from `base`; nil unless that is an http:// URL.
---@param base? crawler.Url
---@param text string
---@return crawler.Url?
function links.resolve(base, text)
  local parts = reference:match(escape(text:match "^%s*(.*%S)" or ""))
  local authority, path, query = parts.authority, parts.path, parts.query
  if (parts.scheme or "http") ~= "http" or authority == "" then
    return nil
  elseif authority then
    authority = authority:find ":%d+$" and authority or authority .. ":80"
  elseif not base then
    return nil
  else
    local base_path, base_query = base.target:match "^([^?]*)(.*)"
    authority = base.authority
    if path == "" then
      path, query = base_path, query or base_query
    elseif not path:find "^/" then
      path = base_path:match "^.*/" .. path
    end
  end
  return { authority = authority, target = without_dots(path) .. (query or "") }
end

---@param text string
---@return crawler.Url?
function links.parse(text)
  return links.resolve(nil, text)
end

--- Where the anchors of the page at `url` lead.
---@param url crawler.Url
---@param html string
---@return crawler.Url[]
function links.extract(url, html)
  local urls = {}
  for _, text in ipairs(hrefs:match(html)) do
    urls[#urls + 1] = links.resolve(url, (text:gsub("&amp;", "&")))
  end
  return urls
end

return links
