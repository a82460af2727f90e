-- GMPDEBUG as people type it: "schedtrace=100ms,trace=out.json", with spaces, semicolons, capitals
-- or quotes. The grammar takes any word as a key, so that later checks can name what is wrong.
local duration = require "gmp.duration"
local lpeg = require "lpeg"

local C, Cc, Ct, P, S = lpeg.C, lpeg.Cc, lpeg.Ct, lpeg.P, lpeg.S

local MAX_LENGTH = 16384
local SHORTEST_INTERVAL = 0.001
local KEYS = "the keys are dump, profile, schedtrace and trace"

-- With the no-break spaces and the byte-order mark that come with pasted text.
local blank = S " \t\f\v" + "\u{A0}" + "\u{202F}" + "\u{FEFF}"
local separator = S ",;\r\n"
local comment = "#" * (1 - S "\r\n") ^ 0
local gap = (blank + separator + comment) ^ 0
local key = (1 - blank - separator - "=") ^ 1
local ending = separator + -1
local boundary = blank ^ 0 * ending + blank ^ 1 * ("#" + key * blank ^ 0 * "=")

---@param open string
---@param close string
local function between(open, close)
  return open * C((1 - P(close)) ^ 0) * close
end

local quoted = between('"', '"') + between("'", "'") + between("“", "”") + between("‘", "’")
local opening_quote = S "\"'" + "“" + "‘"
local value = blank ^ 0 * quoted * #(blank + ending)
  + #boundary * Cc ""
  + blank ^ 0 * -opening_quote * C((1 - boundary) ^ 1)
local setting = Ct(C(key) * (blank ^ 0 * "=" * value + -(blank ^ 0 * "=")))
local settings = gap * Ct((setting * gap) ^ 0) * lpeg.Cp()
local wholly_quoted = gap * quoted * gap * -1

-- lpeg compiles a pattern at its first match, and crashes at the next if memory ran out meanwhile.
-- Here, such a failure discards the whole module.
for _, pattern in ipairs { settings, wholly_quoted } do
  pattern:match ""
end

---@param text string
---@return string
local function show(text)
  return (("%q"):format(text):gsub("\\\n", "\\n"))
end

---@param message string
---@param ... string
local function refuse(message, ...)
  error("GMPDEBUG: " .. message:format(...), 0)
end

local switches = {}
for word in ("0 1 on off true false yes no"):gmatch "%S+" do
  switches[word] = true
end

---@param text string
---@param name string
---@param pid integer
---@return string
local function read_path(text, name, pid)
  if switches[text:lower()] then
    refuse("%s takes the path of a file to write, not %s", name, show(text))
  end
  return (text:gsub("%%p", pid))
end

---@param text string
---@return number? seconds
local function read_interval(text)
  local seconds, why = duration.parse(text)
  if not seconds then
    refuse("schedtrace: %s", why --[[@as string]])
  elseif seconds > 0 and seconds < SHORTEST_INTERVAL then
    refuse("schedtrace must be at least 1ms, not %s", show(text))
  end
  return seconds > 0 and seconds or nil
end

local kinds = {
  dump = { read = tostring, example = "USR1" },
  profile = { read = read_path, example = "cpu.svg" },
  schedtrace = { read = read_interval, example = "100ms" },
  trace = { read = read_path, example = "trace.json" },
}

--- Parses the value of GMPDEBUG. Raises a message that names what is wrong.
---@param text string
---@param pid integer Replaces "%p" in paths.
---@return { dump: string?, profile: string?, schedtrace: number?, trace: string? }
return function(text, pid)
  if #text > MAX_LENGTH then
    refuse("longer than %s bytes", tostring(MAX_LENGTH))
  end
  text = wholly_quoted:match(text) or text
  local list, stop = settings:match(text)
  if stop <= #text then
    refuse("expected key=value, with any quotes closed, at %s", show(text:sub(stop)))
  end
  local result, seen = {}, {}
  for _, pair in ipairs(list) do
    local name, given = pair[1]:lower(), pair[2]
    local kind = kinds[name]
    if not kind then
      refuse("unknown key %s: %s", show(pair[1]), KEYS)
    elseif seen[name] then
      refuse("%s is given twice", name)
    elseif not given or given == "" then
      refuse("%s needs a value, as in %s=%s", name, name, kind.example)
    end
    result[name], seen[name] = kind.read(given, name, pid), true
  end
  if result.trace and result.trace == result.profile then
    refuse("trace and profile cannot both write %s", show(result.trace))
  end
  return result
end
