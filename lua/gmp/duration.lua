-- Durations as people type them: "250ms", "1h30m", "1.5 s", "2 minutes and 10 seconds".
-- The grammar takes any number and any word as a term, so that the checks after it can say exactly
-- what is wrong. Nothing ambiguous is guessed.
local lpeg = require "lpeg"

local C, Ct, P, R, S = lpeg.C, lpeg.Ct, lpeg.P, lpeg.R, lpeg.S

local duration = {}

local MAX_LENGTH = 256
local UNIT_HINT = "use ns, us, ms, s, m, h, d or w"

-- Whole nanoseconds are exact as floats, so "100ms" comes out as exactly 0.1.
---@type table<string, number>
local nanoseconds_in = {}
for names, size in pairs {
  ["ns nsec nsecs nanosecond nanoseconds"] = 1.0,
  ["us µs μs usec usecs µsec μsec microsecond microseconds"] = 1e3,
  ["ms msec msecs millis millisecond milliseconds"] = 1e6,
  ["s sec secs second seconds"] = 1e9,
  ["m min mins minute minutes"] = 60e9,
  ["h hr hrs hour hours"] = 3600e9,
  ["d day days"] = 86400e9,
  ["w wk wks week weeks"] = 604800e9,
} do
  for name in names:gmatch "[^ ]+" do
    nanoseconds_in[name] = size
  end
end

-- With the no-break and thin spaces and the byte-order mark that come with pasted text.
local space = (S " \t\r\n\f\v" + "\u{A0}" + "\u{2009}" + "\u{202F}" + "\u{FEFF}") ^ 0
local digits = R "09" ^ 1
local exponent = S "eE" * S "+-" ^ -1 * digits
local number = (digits * (S ".," * digits) ^ 0 * P "." ^ -1 + "." * digits) * exponent ^ -1
local word = (R("az", "AZ") + "µ" + "μ") ^ 1
local term = Ct(C(number) * space * (C(word) * (P "." * -digits) ^ -1) ^ -1) * space
local joiner = (P "," * space) ^ -1 * (P "and" * space) ^ -1
local sign = C((S "+-" + "\u{2212}") ^ -1) * space
local grammar = space * sign * Ct(term * (joiner * term) ^ 0) * -1
local blank = space * -1
local clock_time = space * digits * ":" * digits

-- lpeg compiles a pattern at its first match, and crashes at the next if memory ran out meanwhile.
-- Here, such a failure discards the whole module.
for _, pattern in ipairs { grammar, blank, clock_time } do
  pattern:match ""
end

--- The size of one term in nanoseconds, and that of its unit; or nil and what is wrong with it.
---@param amount string
---@param unit? string
---@return number? nanoseconds
---@return number|string unit_or_why
local function measure(amount, unit)
  if amount:find(",", 1, true) then
    local why = "the comma in %s is ambiguous: write decimals with a point, and no separators"
    return nil, why:format(amount)
  end
  local count = tonumber(amount)
  if not count then
    return nil, ("%s is not a number"):format(amount)
  elseif not unit then
    return nil, ("%s has no unit: write %ss or %sms, for example"):format(amount, amount, amount)
  elseif unit == "M" then
    return nil, "M could mean minutes or months: write m or min for minutes"
  end
  local size = nanoseconds_in[unit:lower()]
  if not size then
    return nil, ("unknown unit '%s': %s"):format(unit, UNIT_HINT)
  end
  return count * size, size
end

--- Why the grammar did not match.
---@param text string
---@return string
local function explain(text)
  if blank:match(text) then
    return "it is empty"
  elseif clock_time:match(text) then
    return "a colon could follow hours or minutes: write units, as in 1h30m or 1m30s"
  end
  return "expected numbers with units, as in 250ms or 1h30m"
end

---@param text string
---@return number? seconds
---@return string? why
local function add_up(text)
  local leading_sign, terms = grammar:match(text)
  if not terms then
    return nil, explain(text)
  elseif #terms == 1 and not terms[1][2] and terms[1][1]:find "^[0.]+$" then
    return 0.0 -- Zero is the same in every unit.
  end
  local total, seen = 0.0, {}
  for _, parts in ipairs(terms) do
    local nanoseconds, unit = measure(parts[1], parts[2])
    if not nanoseconds then
      return nil, unit --[[@as string]]
    elseif seen[unit] then
      return nil, ("the unit '%s' is given twice"):format(parts[2])
    end
    total, seen[unit] = total + nanoseconds, true
  end
  if total > 0 and leading_sign ~= "" and leading_sign ~= "+" then
    return nil, "it must not be negative"
  end
  return total / 1e9
end

--- Converts a duration such as "1h30m" to seconds.
---@param text string
---@return number? seconds Never negative.
---@return string? why On failure: a message that quotes the text and says how to mend it.
function duration.parse(text)
  if type(text) ~= "string" then
    error(("bad argument #1 to 'parse' (string expected, got %s)"):format(type(text)), 2)
  elseif #text > MAX_LENGTH then
    return nil, ("invalid duration: longer than %d bytes"):format(MAX_LENGTH)
  end
  local seconds, why = add_up(text)
  if seconds then
    return seconds
  end
  return nil, ("invalid duration %s: %s"):format(("%q"):format(text):gsub("\\\n", "\\n"), why)
end

return duration
