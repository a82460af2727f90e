-- The script of uv_server. A client sends a number on each line, and gets how many primes are not
-- above it. Try `nc 127.0.0.1 7000`.
-- luacheck: globals serve
local gmp = require "gmp"

local LONGEST_LINE, PATIENCE = 100, "1m"
local pool = gmp.pool()

local function count_primes(limit)
  local count = 0
  for n = 2, limit do
    local divisor = 2
    while divisor * divisor <= n and n % divisor ~= 0 do
      divisor = divisor + 1
    end
    if divisor * divisor > n then
      count = count + 1
    end
  end
  return count
end

---Works on another core, and gives up after a second. libuv's loop goes on meanwhile.
---@param line string
---@return string
local function answer(line)
  local limit = math.tointeger(tonumber(line))
  if not limit then
    return "error: expected a whole number"
  end
  local finished, count = gmp.timeout("1s", pool.run, pool, count_primes, limit)
  return finished and tostring(count) or "error: that takes too long"
end

---The host starts this as a goroutine for each client.
function serve(client)
  local _ <close> = client
  local pending = ""
  while #pending <= LONGEST_LINE do
    local text = client:read(PATIENCE)
    if not text then
      return
    end
    pending = pending .. text
    for line in pending:gmatch "([^\n]*)\n" do
      if not client:write(answer(line) .. "\n", PATIENCE) then
        return
      end
    end
    pending = pending:match "^.*\n(.*)" or pending
  end
  client:write("error: the line is too long\n", PATIENCE)
end
