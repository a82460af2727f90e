-- Standard functions that must stay right with several heaps: math.random, print and require.
local support = require "spec.support"

describe("math.random", function()
  --- `draw()` returns numbers from spawned, offloaded, nested and pooled heaps.
  local draw = [[
    local function first() return math.random(0) end
    local function draw()
      local numbers, ch = {}, gmp.chan()
      for _ = 1, 10 do
        gmp.spawn(function() ch:send(first()) end)
        numbers[#numbers + 1] = ch:recv()
        numbers[#numbers + 1] = gmp.offload(first)
        numbers[#numbers + 1] = gmp.offload(gmp.offload, first)
        local pool <close> = gmp.pool { size = 1 }
        numbers[#numbers + 1] = pool:run(first)
      end
      return table.concat(numbers, " ") .. " "
    end
  ]]

  local function count_distinct(text)
    local seen, count = {}, 0
    for number in text:gmatch "%S+" do
      count, seen[number] = count + (seen[number] and 0 or 1), true
    end
    return count
  end

  it("differs in every heap and every run, even where randomseed is removed", function()
    local source = draw .. "io.write(draw()) math.randomseed = nil io.write(draw())"
    assert.equal(160, count_distinct(support.check(source) .. support.check(source)))
  end)

  it("follows the seed of gmp.test, and differs again after it", function()
    local source = draw
      .. [[
      for _, seed in ipairs { 1, 1, 2 } do print(gmp.test(draw, { seed = seed })) end
      print(draw())]]
    local pattern = ("(.-)\n"):rep(4)
    local one, again, two, after = support.check(source):match(pattern)
    local other = { support.check(source):match(pattern) }
    assert.same({ one, one, one, two }, { again, other[1], other[2], other[3] })
    assert.equal(160, count_distinct(one .. two .. after .. other[4]))
  end)
end)

describe("print", function()
  it("writes whole lines from every heap", function()
    local output = support.check [[
      local function chatter() for _ = 1, 5000 do print("a", 1, nil) end end
      local group = gmp.group()
      for _ = 1, 2 do group:spawn(chatter) end
      chatter()
      group:wait()]]
    assert.equal(15000, select(2, output:gsub("%f[^\n%z]a\t1\tnil\n", "")))
  end)

  it("lets __tostring print, block or raise", function()
    local output = support.check [[
      local function shown(f) return setmetatable({}, { __tostring = f }) end
      print("a", shown(function() gmp.offload(print, "inner") return "b\0c" end))
      assert(not pcall(print, "lost", shown(error)))
      gmp.offload(print)]]
    assert.equal("inner\na\tb\0c\n\n", output)
  end)

  it("crosses by name, even if it was saved before gmp loaded", function()
    local script <close> = support.temporary [[
      local saved = print
      local gmp = require "gmp"
      assert(gmp.offload(function() return saved == print end))
      assert(gmp.offload(function() return print end) == print)]]
    support.succeeded(support.execute { support.lua, script.path })
  end)
end)

describe("require", function()
  it("gives the results, errors and stack levels that it gives without gmp", function()
    local script <close> = support.temporary [[
      if ... then require "gmp" end
      package.path, package.cpath = "a/?.lua", "b/?.so"
      package.preload.empty = function() end
      package.preload.no = function() return false end
      package.preload.old = function(name) package.loaded[name] = "stored" end
      package.preload.blames = function() error("deprecated", 3) end
      local function try(name) return select(1, require(name)) end
      for _, name in ipairs { "empty", "empty", "no", "no", "old", "blames", "a.b", 7, true } do
        print(pcall(try, name))
      end
      package.searchers = nil
      print(pcall(try, "other"))]]
    local expected = support.succeeded(support.execute { support.lua, script.path })
    assert.matches(":7: module 'a.b' not found", expected)
    assert.equal(expected, support.succeeded(support.execute { support.lua, script.path, "gmp" }))
  end)

  it("names the caller's line in another heap, and for a cycle", function()
    support.check [[
      local _, message = pcall(gmp.offload, function() require "no_such_module" end)
      assert(message:find "^%a?:?[^:]+:1: module 'no_such_module' not found", message)
      package.preload.loop = function() require "loop" end
      _, message = pcall(require, "loop")
      assert(message:find "^%a?:?[^:]+:3: cycle in require", message)]]
  end)
end)

describe("an error that nobody has taken", function()
  local starts = { "gmp.task(f)", "gmp.group():go(f)", "gmp.group():spawn(f)", "gmp.pool():go(f)" }
  local endings = { "os.exit(3)", "os.exit(3, true)", "gmp.offload(os.exit, 3)" }
  for _, start in ipairs(starts) do
    it(("is reported once at os.exit, after %s"):format(start), function()
      for _, ending in ipairs(endings) do
        local source = "local function f() error 'kaput' end local task = %s task:done():recv() %s"
        local result = support.run(source:format(start, ending))
        local _, reports = result.stderr:gsub("nobody waited for: [^\n]*:1: kaput", "")
        assert.same({ 3, 1 }, { result.status, reports }, result.stderr)
      end
    end)
  end

  it("does not include one that was taken", function()
    support.check [[
      local task = gmp.group():spawn(error, "kaput")
      assert(not pcall(task.wait, task))
      os.exit(0)]]
  end)
end)
