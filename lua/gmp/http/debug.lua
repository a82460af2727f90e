-- http.debug: a handler that shows what a live server is doing. The last segment of the path says
-- which page, so it can be put under any prefix.
--
-- Invariant: goroutines' names and contexts may be users' text. They appear only as plain text, or
-- escaped in the flame graph, and never in the page of links.
local duration = require "gmp.duration"
local fs = require "gmp.fs"
local gmp = require "gmp"
local text = require "gmp.http.text"

local USUAL_SECONDS <const> = 5
local MOST_SECONDS <const> = 300

local INDEX = [[
<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>gmp: this server</title>
<style>
  :root { color-scheme: light dark }
  body { font: 16px/1.5 system-ui, sans-serif; max-width: 40em; margin: 3em auto; padding: 0 1em }
  dd { margin: 0 0 1em }
</style>
<h1>This server</h1>
<dl>
  <dt><a href="dump">Dump</a>
  <dd>Every goroutine in every heap, and what it waits for.
  <dt><a href="stats">Statistics</a>
  <dd>The scheduler's counters, and each heap's memory and CPU time.
  <dt><a href="profile">Flame graph</a>
  <dd>Where the CPU time of the next 5 seconds goes. Also for <a href="profile?seconds=30">30</a>,
    or as <a href="profile?format=folded">folded stacks</a>.
</dl>
]]

local PLAIN <const> = "text/plain; charset=utf-8"

---@param body string
---@param content_type string
local function page(body, content_type)
  return 200,
    body,
    {
      ["content-type"] = content_type,
      ["cache-control"] = "no-store",
      ["x-content-type-options"] = "nosniff",
    }
end

--- The statistics have only numbers, booleans, lists and gmp's own names.
---@param value any
---@param indent string
---@return string
local function to_json(value, indent)
  if type(value) ~= "table" then
    return (tostring(value):gsub(",", ".")) -- The host may have set a locale.
  end
  local items, inner, is_list = {}, indent .. "  ", value[1] ~= nil or next(value) == nil
  for key, item in pairs(value) do
    local json = to_json(item, inner)
    items[is_list and key or #items + 1] = is_list and json or ('"%s": %s'):format(key, json)
  end
  if not is_list then
    table.sort(items)
  end
  local format = is_list and "[%s%s%s]" or "{%s%s%s}"
  return format:format(inner, table.concat(items, "," .. inner), indent)
end

---@param query table<string, string>
local function profile(query)
  local given = query.seconds or tostring(USUAL_SECONDS)
  local seconds = tonumber(given) or duration.parse(given)
  if not (seconds and seconds > 0 and seconds <= MOST_SECONDS) then
    return 400, ("seconds must be a duration above 0 and up to %d\n"):format(MOST_SECONDS)
  elseif query.format and query.format ~= "svg" and query.format ~= "folded" then
    return 400, "format must be svg or folded\n"
  end
  local folder, is_folded = assert(fs.tempdir()), query.format == "folded"
  local _ <close> = gmp.defer(fs.remove, folder, { recursive = true })
  local path = folder .. (is_folded and "/cpu.txt" or "/cpu.svg")
  local began, recording, reason = pcall(gmp.profile, path)
  if not began then
    return 409, tostring(recording) .. "\n"
  end
  do
    local _ <close> = assert(recording, reason)
    gmp.real.sleep(seconds)
  end
  return page(assert(fs.read(path)), is_folded and PLAIN or "image/svg+xml")
end

---@param request gmp.http.Request
return function(request)
  local name = text.last_segment(request.path, "/")
  if request.method ~= "GET" and request.method ~= "HEAD" then
    return 405, "Method Not Allowed\n", { allow = "GET, HEAD" }
  elseif name == "" then
    return page(INDEX, "text/html; charset=utf-8")
  elseif name == "dump" then
    return page(gmp.dump(), PLAIN)
  elseif name == "stats" then
    return page(to_json(gmp.stats(), "\n") .. "\n", "application/json")
  elseif name == "profile" then
    return profile(request.query)
  elseif request.params["*"] == "" then
    return text.add_slash(request)
  end
  return 404, "Not Found\n"
end
