-- Runs the server's state machine on given reads, with no socket, so that each split is exact. The
-- specs and the fuzzer csrc-tests/fuzz/http.c check that no split changes what happens.
local gmp = require "gmp"
local http = require "gmp.http"
local converse = require "gmp.http.session"

local splits = {}

local SETTINGS = gmp.freeze { limits = { max_head = 600, max_body = 2000 } }
local NEVER = gmp.chan()

--- Stands for a connection. Its client sends `reads`, and then ends its writing half.
local Script = {}
Script.__index = Script

function Script:read_into(buffer)
  self.done = self.done + 1
  local text = self.reads[self.done]
  if not text then
    return nil, "eof"
  end
  buffer:put(1, text)
  return #text
end

function Script:write(...)
  table.move({ ... }, 1, select("#", ...), #self.output + 1, self.output)
  return true
end

function Script.draining()
  return NEVER
end

for _, name in ipairs { "settimeout", "shutdown", "close" } do
  Script[name] = function() end
end

local function show(value)
  if type(value) ~= "table" then
    return ("%q"):format(value)
  end
  local entries = {}
  for key, item in pairs(value) do
    entries[#entries + 1] = show(key) .. "=" .. show(item)
  end
  table.sort(entries)
  return "{" .. table.concat(entries, ",") .. "}"
end

--- Uses all that a request has, and sends some of it back in a header.
local function describe(request)
  local body = request.query.skip or request:body()
  local seen = { request.method, request.path, request.version, request.headers, request.query }
  local text =
    show { seen, request.params, request:cookies(), body, request.query.skip or request:form() }
  local file = { size = 100, modified = 1e9 }
  local _, first, length = require("gmp.http.conditions").judge(request, '"tag"', file)
  assert(math.type(first) == "integer" and first >= 0 and length >= 0 and first + length <= 100)
  return 200,
    request.query.stream and function(write)
      write(text)
    end or text,
    { Date = "today", Echo = request.query.echo }
end

local router = http.router { ["/*"] = describe, ["GET /users/:id"] = describe }

local REFUSAL =
  "(HTTP/1%.1 [45]%d%d) [^\r]*\r\n[^\r]*\r\n[^\r]*\r\nConnection: close\r\n\r\n[^\r]*$"

--- What the server writes. Whether it says "100 Continue" depends on what has come, and so do the
--- words of a refusal, so those are left out.
function splits.transcript(reads)
  local script = setmetatable({ reads = reads, done = 0, output = {} }, Script)
  local ok, err = pcall(gmp.run, converse, script, router, SETTINGS)
  assert(ok or gmp.canceled(err) or tostring(err):find "its header 'Echo' has a line break", err)
  local output = table.concat(script.output):gsub("HTTP/1%.1 100 Continue\r\n\r\n", "")
  return (output:gsub("\r\nDate: %a+,[^\r]*", ""):gsub(REFUSAL, "%1"))
end

--- Raises unless `text` has the same outcome whole, byte by byte, and cut at each of `places`.
--- Returns that outcome.
function splits.compare(text, places)
  local whole, bytes = splits.transcript { text }, {}
  local function compare(reads, how)
    local split = splits.transcript(reads)
    if split ~= whole then
      error(("%q\n%s gave\n%q\nand whole\n%q"):format(text, how, split, whole))
    end
  end
  for i = 1, #text do
    bytes[i] = text:sub(i, i)
  end
  compare(bytes, "byte by byte")
  for _, place in ipairs(places) do
    compare({ text:sub(1, place), text:sub(place + 1) }, "cut at " .. place)
  end
  return whole
end

return splits
