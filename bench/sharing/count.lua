-- count.lua NAME PROCS [where]: counts one operation, and prints a cell of the table.
-- count.lua: prints each operation's name and title.
assert(package.loadlib(assert(package.searchpath("counter", package.cpath)), "*"))
local counter = require "counter"
local gmp = require "gmp"
local operations = dofile "bench/sharing/operations.lua"

local OPERATIONS_IN_ALL, LEAST_SHOWN, PLACES_SHOWN = 64000, 0.005, 12
local name, procs, where = arg[1], tonumber(arg[2]), arg[3]

local function describe_locks(locks, count)
  local parts = {}
  for rank, taken in pairs(locks) do
    if taken / count >= LEAST_SHOWN then
      parts[#parts + 1] = ("%s %.2f"):format(rank:lower():gsub("_", " "), taken / count)
    end
  end
  table.sort(parts)
  return #parts > 0 and table.concat(parts, ", ") or "none"
end

local function source_of(offset)
  local library = package.searchpath("gmp", package.cpath)
  local output <close> = assert(io.popen(("addr2line -fips -e '%s' %x"):format(library, offset)))
  return (output:read("a"):gsub("\n %(inlined by%)", " in"))
end

local function print_places(places, count)
  local offsets = {}
  for offset in pairs(places) do
    offsets[#offsets + 1] = offset
  end
  table.sort(offsets, function(a, b)
    return places[a] > places[b]
  end)
  for n = 1, math.min(#offsets, PLACES_SHOWN) do
    io.stderr:write(("%8.2f %s"):format(places[offsets[n]] / count, source_of(offsets[n])))
  end
end

local function measure(operation)
  -- Counting slows gmp's code some twenty times, so a slice is as much longer.
  gmp.config { procs = procs, slice = "200ms" }
  local count = math.floor(OPERATIONS_IN_ALL * (operation.fraction or 1)) // procs
  local operate = operation.prepare(procs, count)
  counter.start()
  operate()
  local all, most, locks, places, writer = counter.stop()
  count = count * procs
  print(("%.2f | %.2f | %s"):format(all / count, most / count, describe_locks(locks, count)))
  if where then
    print_places(places, count)
    io.stderr:write("The busiest line was last written by ", source_of(writer))
  end
end

for _, operation in ipairs(operations) do
  if not name then
    print(operation.name .. " " .. operation.title)
  elseif operation.name == name then
    measure(operation)
  end
end
