-- Conditional requests and ranges, for a file: RFC 9110, sections 13 and 14.
local lpeg = require "lpeg"

local C, Cc, Cg, Ct, P, R, S = lpeg.C, lpeg.Cc, lpeg.Cg, lpeg.Ct, lpeg.P, lpeg.R, lpeg.S

local conditions = {}

local BLANKS, DIGIT, LETTERS = S " \t" ^ 0, R "09", R("az", "AZ") ^ 3

local MONTH, MONTHS = P(false), "JanFebMarAprMayJunJulAugSepOctNovDec"
for number = 1, 12 do
  MONTH = MONTH + MONTHS:sub(3 * number - 2, 3 * number) * Cc(number)
end

---@param name string
---@param most integer Digits.
local function field(name, most)
  return Cg(DIGIT * DIGIT ^ (1 - most) / tonumber, name)
end

local DAY, YEAR = field("day", 2), field("year", 4)
local TIME = field("hour", 2) * ":" * field("minute", 2) * ":" * field("second", 2)
local DATE = Ct(
  LETTERS * ", " * DAY * S " -" * Cg(MONTH, "month") * S " -" * YEAR * " " * TIME * " GMT"
    + LETTERS * " " * Cg(MONTH, "month") * BLANKS * DAY * " " * TIME * " " * YEAR
)

--- os.time would take it for local time.
---@param header? string
---@return integer? seconds Since 1970.
local function parse_date(header)
  local date = header and DATE:match(header)
  if not date then
    return nil
  end
  local year = date.year + (date.year < 70 and 2000 or date.year < 100 and 1900 or 0)
  year = date.month < 3 and year - 1 or year -- Years begin in March, so a leap day comes last.
  local day = (153 * ((date.month + 9) % 12) + 2) // 5 + date.day - 1
  local days = 365 * year + year // 4 - year // 100 + year // 400 + day - 719468
  return ((days * 24 + date.hour) * 60 + date.minute) * 60 + date.second
end

local TAG = BLANKS * C(P "W/" ^ -1 * '"' * (1 - P '"') ^ 0 * '"' + "*") * BLANKS
local TAGS = Ct(TAG * (S ", \t" ^ 1 * TAG) ^ 0)

---@param header string
---@param tag string
---@param may_be_weak? boolean
---@return boolean
local function lists(header, tag, may_be_weak)
  for _, listed in ipairs(TAGS:match(header) or {}) do
    if listed == "*" or listed == tag or may_be_weak and listed == "W/" .. tag then
      return true
    end
  end
  return false
end

---@param headers table<string, string>
---@param tag string
---@param modified integer
---@return integer? status
local function precondition(headers, tag, modified)
  if headers["if-match"] then
    if not lists(headers["if-match"], tag) then
      return 412
    end
  elseif modified > (parse_date(headers["if-unmodified-since"]) or math.huge) then
    return 412
  end
  if headers["if-none-match"] then
    return lists(headers["if-none-match"], tag, true) and 304 or nil
  end
  return modified <= (parse_date(headers["if-modified-since"]) or -math.huge) and 304 or nil
end

-- A number too large for an integer is a float, which compares as it should.
local BOUND = BLANKS * (DIGIT ^ 1 / tonumber + Cc(false)) * BLANKS
local RANGE = "bytes" * BLANKS * "=" * BOUND * "-" * BOUND * -1

--- Several ranges, or a malformed one, get the whole file.
---@param header string
---@param size integer
---@return integer status
---@return integer first
---@return integer length
local function range(header, size)
  local first, last = RANGE:match(header:lower())
  if not (first or last) or first and last and last < first or size == 0 and not first then
    return 200, 0, size
  elseif not first then
    first, last = size - math.min(last, size), false
  end
  if first >= size then
    return 416, 0, 0
  end
  return 206, first, math.min(last or size, size - 1) - first + 1
end

--- What to answer for a file.
---@param request gmp.http.Request
---@param tag string Its ETag.
---@param info gmp.fs.Info
---@return 200|206|304|412|416|integer status
---@return integer first The offset of the first byte to send.
---@return integer length
function conditions.judge(request, tag, info)
  local headers, modified = request.headers, math.floor(info.modified)
  local status, version = precondition(headers, tag, modified), headers["if-range"]
  if status then
    return status, 0, 0
  end
  local is_current = not version or version == tag or parse_date(version) == modified
  if headers.range and is_current and request.method == "GET" then
    return range(headers.range, info.size)
  end
  return 200, 0, info.size
end

return conditions
