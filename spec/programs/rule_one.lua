-- rule_one.lua [FIRST_SEED [ROUNDS]]: runs random programs, and checks that each call in another
-- heap gives what it gives here. It may be refused only if it reads something that has changed.
--
-- GMP_ROUNDS sets the number of programs. GMP_SKIP lists features to leave out, by the names in
-- spec/support/rule_one/, which helps to narrow a failure down.
local difference = require "spec.support.difference"
local gmp = require "gmp"
local make_script = require "spec.support.rule_one.script"

local default_rounds = (os.getenv "GMP_SANITIZER" or "") == "" and 150 or 25
local first_seed = math.tointeger(tonumber(arg[1] or math.random(1 << 30)))
local rounds =
  math.tointeger(tonumber(arg[2] or arg[1] and 1 or os.getenv "GMP_ROUNDS" or default_rounds))

local skipped = {}
for name in (os.getenv "GMP_SKIP" or ""):gmatch "[%w_]+" do
  skipped[name] = true
end

local folder = assert(gmp.fs.tempdir())
package.path = folder .. "/?.lua;" .. package.path

-- An error of Lua's own, such as arithmetic on nil, is a wrong answer and not a refusal.
local REFUSALS = { "cannot send", "cannot receive", "another heap", "gmp.freeze", "gmp.shared" }

local function is_refusal(message)
  for _, words in ipairs(REFUSALS) do
    if type(message) == "string" and message:find(words, 1, true) then
      return not message:find "attempt to"
    end
  end
  return false
end

local totals = { required = 0, allowed = 0, refused = 0 }

local function judge(expectation, call_here, ok, ...)
  if not ok then
    totals.refused = totals.refused + 1
    if not is_refusal((...)) then
      return "an error that is no refusal: " .. tostring((...))
    end
    return expectation == "answer" and "a false refusal: " .. (...) or nil
  elseif expectation == "refusal" then
    return "a write to a copy vanished"
  end
  local kind = expectation == "answer" and "required" or "allowed"
  totals[kind] = totals[kind] + 1
  local expected, actual = call_here(), table.pack(...)
  local found = difference(expected, actual)
  if not found and not rawequal(expected[3], actual[3]) then
    found = "result3 lost its identity"
  end
  return found and ("a wrong answer where %q was expected: %s"):format(expectation, found)
end

local function make_test(pools)
  local test = {}

  function test.write(name, source)
    assert(gmp.fs.write(("%s/%s.lua"):format(folder, name), source))
  end

  local function call_there(way, ...)
    if way == "offload" then
      return gmp.offload(...)
    end
    pools[way] = pools[way] or gmp.pool { size = way == "pair" and 2 or 1 }
    return pools[way]:run(...)
  end

  function test.call(way, expectation, fn, x, value)
    local function call_here()
      return table.pack(fn(x, value))
    end
    local fault = judge(expectation, call_here, pcall(call_there, way, fn, x, value))
    if fault then
      error { fault = fault, line = debug.getinfo(2, "l").currentline }
    end
  end

  return test
end

local function forget(script)
  for _, name in ipairs(script.module_names) do
    package.loaded[name], package.preload[name] = nil, nil
  end
  for _, name in ipairs(script.global_names) do
    _G[name] = nil
  end
end

-- Returns nothing, or a table with the `fault` and the `line` that showed it.
local function run(script)
  local pools = {}
  local ok, failure = pcall(function()
    assert(load(script.source, "=program"))(make_test(pools))
  end)
  if not ok and type(failure) ~= "table" then
    failure = { fault = "the program itself failed: " .. failure, line = math.maxinteger }
  end
  for _, pool in pairs(pools) do
    local closed, why = pcall(pool.close, pool)
    if not closed and not failure and not (script.may_refuse_close and is_refusal(why)) then
      failure = { fault = "closing a pool raised: " .. tostring(why), line = math.maxinteger }
    end
  end
  forget(script)
  return failure
end

local function report(failures)
  table.sort(failures, function(a, b)
    return a.line < b.line
  end)
  local shortest, number = failures[1], 0
  for line in shortest.source:gmatch "[^\n]+" do
    number = number + 1
    if number <= shortest.line then
      io.stderr:write(("%4d  %s\n"):format(number, line))
    end
  end
  for i = 1, math.min(#failures, 20) do
    local failure = failures[i]
    io.stderr:write(
      ("seed %d, line %d: %s\n"):format(failure.seed, failure.line, failure.fault:match "[^\n]*")
    )
  end
  local summary =
    "%d of %d programs failed. To repeat the one above: spec/programs/rule_one.lua %d\n"
  io.stderr:write(summary:format(#failures, rounds, shortest.seed))
end

local failures = {}
for seed = first_seed, first_seed + rounds - 1 do
  local script = make_script(seed, skipped)
  local failure = run(script)
  if failure then
    failure.seed, failure.source = seed, script.source
    table.insert(failures, failure)
  end
end
assert(gmp.fs.remove(folder, { recursive = true }))

if #failures > 0 then
  report(failures)
  os.exit(1, true)
end
local summary = "%d answers required, %d answers allowed, %d refusals"
print(summary:format(totals.required, totals.allowed, totals.refused))
