-- Runs each workload's programs in turn, round after round, so that a change in the machine's speed
-- falls on all of them alike. Prints their medians, and the ratios beside their targets.
local argparse = require "argparse"
local dir = require "pl.dir"
local path = require "pl.path"
local support = require "spec.support"

local PROGRAM_TIMEOUT = 300

---@class Workload
---@field name string Its folder under bench/.
---@field title string
---@field unit string Of the cost that its programs print.
---@field targets [string, string, number][] Our program, a peer, and the ratio to reach.
---@field programs? string[] Default: every other .lua, .c and .go file in the folder.
---@field measure? fun(argv: string[], env: table, workload: Workload): number Replaces `measure`.

---@class Contender
---@field file string
---@field argv string[]
---@field env table<string, string|number>
---@field costs number[]

local parser = argparse("bench/run", "Measures gmp beside its peers.")
parser:argument("workloads", "Folders under bench/. Default: all."):args "*"
parser:option("--rounds", "Runs of each program.", "5"):convert(function(text)
  local rounds = math.tointeger(tonumber(text))
  return rounds and rounds > 0 and rounds or nil, "--rounds takes a whole number above 0"
end)
parser:flag("--quick", "One round at a hundredth of the size, to check that everything runs.")
parser:flag("--portable", "Build gmp on the layer for macOS and FreeBSD.")
parser:flag("--wine", "Measure the Windows builds of gmp and Go, under Wine.")
parser:option("--chart", "An SVG file in which to draw the ratios.")
parser:flag("--list", "Name the workloads.")
local options = parser:parse()

local has_go = os.execute "command -v go >/dev/null"

local WINE, WINE_BUILD = "build-tools/windows/wine", path.abspath "build-bench-wine"
local ON_WINE = {
  "round-trip",
  "select",
  "start-batches",
  "buffered",
  "workers",
  "pool-map",
  "tcp-bulk",
  "sleep-accuracy",
}

---@param name string
---@return Workload
local function load_workload(name)
  local manifest = ("bench/%s/workload.lua"):format(name)
  if not path.isfile(manifest) then
    parser:error(("no workload named '%s': see --list"):format(name))
  end
  local workload = dofile(manifest)
  workload.name = name
  if not workload.programs then
    workload.programs = {}
    for _, file in ipairs(dir.getfiles("bench/" .. name):map(path.basename):sort()) do
      local extension = path.extension(file)
      if
        file ~= "workload.lua" and (extension == ".lua" or extension == ".c" or extension == ".go")
      then
        table.insert(workload.programs, file)
      end
    end
  end
  return workload
end

---@return string[]
local function workload_names()
  if #options.workloads > 0 then
    return options.workloads
  elseif options.wine then
    return ON_WINE
  end
  return dir.getallfiles("bench", "*/workload.lua"):map(path.dirname):map(path.basename):sort()
end

--- The ways to run one program: Go's is tried with GOMAXPROCS at 1 and at 2.
---@param workload Workload
---@param file string
---@return Contender[]
local function contenders_for(workload, file)
  local source = path.normpath(workload.name .. "/" .. file)
  local stem, extension = path.splitext(source)
  local binary = (options.wine and WINE_BUILD or support.build) .. "/bench/" .. stem
  local function contender(argv, env)
    env.BENCH_SCALE, env.BENCH_WINE = options.quick and 0.01 or 1, options.wine and 1
    if options.wine and #argv == 1 then
      argv = { WINE, argv[1] .. ".exe" }
    end
    return { file = file, argv = argv, env = env, costs = {} }
  end
  if options.wine and not (file:find "^gmp" or extension == ".go") then
    return {}
  elseif extension == ".lua" then
    return {
      contender({ options.wine and WINE_BUILD .. "/lua" or support.lua, "bench/" .. source }, {}),
    }
  elseif extension == ".c" then
    return { contender({ binary }, {}) }
  elseif not has_go then
    return {}
  end
  binary = binary .. "-go"
  local build = { "go", "build", "-o", binary .. (options.wine and ".exe" or ""), source }
  local env = { GOOS = options.wine and "windows" }
  support.succeeded(support.execute(build, { cwd = "bench", env = env, timeout = PROGRAM_TIMEOUT }))
  return { contender({ binary }, { GOMAXPROCS = 1 }), contender({ binary }, { GOMAXPROCS = 2 }) }
end

--- Runs a program once. It prints its cost, and nothing else.
---@param argv string[]
---@param env table
---@return number
local function measure(argv, env)
  local output = support.succeeded(support.execute(argv, { env = env, timeout = PROGRAM_TIMEOUT }))
  return tonumber(output) or error(("%s printed %q, not a number"):format(argv[#argv], output))
end

---@param sorted number[]
---@return number
local function median(sorted)
  return (sorted[(#sorted + 1) // 2] + sorted[#sorted // 2 + 1]) / 2
end

---@param workload Workload
---@return table<string, Contender> best By file, with sorted costs.
local function race(workload)
  local contenders = {}
  for _, file in ipairs(workload.programs) do
    for _, contender in ipairs(contenders_for(workload, file)) do
      table.insert(contenders, contender)
    end
  end
  for _ = 1, options.quick and 1 or options.rounds do
    for _, contender in ipairs(contenders) do
      local cost = (workload.measure or measure)(contender.argv, contender.env, workload)
      table.insert(contender.costs, cost)
    end
  end
  local best = {}
  for _, contender in ipairs(contenders) do
    table.sort(contender.costs)
    local rival = best[contender.file]
    if not rival or median(contender.costs) < median(rival.costs) then
      best[contender.file] = contender
    end
  end
  return best
end

local bars = {}

---@param workload Workload
---@param best table<string, Contender>
local function report(workload, best)
  for _, file in ipairs(workload.programs) do
    local costs = best[file] and best[file].costs
    if costs then
      local procs = best[file].env.GOMAXPROCS
      local label = procs and ("%s (GOMAXPROCS=%d)"):format(file, procs) or file
      local line = "  %-34s %12.2f %-3s (%.2f to %.2f)"
      print(line:format(label, median(costs), workload.unit, costs[1], costs[#costs]))
    elseif file:find "%.go$" then
      print(("  %-34s not run: there is no `go` on PATH"):format(file))
    end
  end
  for _, target in ipairs(workload.targets) do
    local ours, peer, goal = table.unpack(target)
    if best[ours] and best[peer] then
      local ratio = median(best[peer].costs) / median(best[ours].costs)
      local verdict = options.quick and "not judged" or ratio >= goal and "met" or "MISSED"
      local label = ("%s against %s"):format(ours, peer)
      print(("  %-34s %12.2fx    target %gx: %s"):format(label, ratio, goal, verdict))
      if peer ~= "limit.lua" then
        label = workload.name .. ": " .. label:gsub("%.%./.-/", "")
        bars[#bars + 1] = { label = label, ratio = ratio }
      end
    end
  end
end

local workloads = {}
for _, name in ipairs(workload_names()) do
  table.insert(workloads, load_workload(path.basename((name:gsub("/+$", "")))))
end

local failures = 0
for _, workload in ipairs(workloads) do
  print(("%s: %s"):format(workload.name, workload.title))
  if not options.list then
    io.flush()
    local ok, result = pcall(race, workload)
    if ok then
      report(workload, result)
    else
      print("  FAILED: " .. result)
      failures = failures + 1
    end
  end
end
if options.chart then
  assert(require("pl.utils").writefile(options.chart, require "bench.chart"(bars)))
end
os.exit(failures == 0)
