-- A hot loop: counting distinct visitors on a pool takes far longer than it should.
local gmp = require "gmp"

local function parse(line)
  return line:match "^(%S+) (%S+)"
end

local function contains(list, wanted) -- The cure is a set.
  for i = 1, #list do
    if list[i] == wanted then
      return true
    end
  end
end

local function read_log(day)
  local lines = {}
  for i = 1, 60000 do
    lines[i] = ("user%d /page/%d"):format(i * day % 1009, i)
  end
  return lines
end

local function count_visitors(day)
  local seen = {}
  for _, line in ipairs(read_log(day)) do
    local visitor = parse(line)
    if not contains(seen, visitor) then
      seen[#seen + 1] = visitor
    end
  end
  return #seen
end

local pool <close> = gmp.pool()
print(table.concat(pool:map(count_visitors, { 1, 2, 3, 4 }), " "))
