-- Which implementation of bindings/vm/ is in use, and what Lua 5.5 has added to the language.
local gmp = require "gmp"
local support = require "spec.support"

local refuses = require("spec.support.values").refuses

describe("gmp", function()
  -- Only the direct implementation can find the handler that the interpreter gave to lua_pcall.
  it("reads this Lua's structures directly, unless it is told not to", function()
    for setting, is_direct in pairs { ["0"] = true, ["1"] = false } do
      local source =
        "local function deep() error 'failed' end gmp.timeout(60, function() deep() end)"
      local result = support.run(source, { env = { GMP_PORTABLE_VM = setting } })
      assert.matches("failed", result.stderr)
      assert.equal(is_direct, result.stderr:find "'deep'" ~= nil)
    end
  end)
end)

if not support.lua55 then
  return
end

for _, strip in ipairs { false, true } do
  local function compile(source)
    local environment = setmetatable({ gmp = gmp }, { __index = _G })
    local chunk = assert(load(source, "=job", "t", environment))
    return assert(load(string.dump(chunk, strip), "=job", "b", environment))()
  end

  describe(strip and "a stripped function of Lua 5.5" or "a function of Lua 5.5", function()
    it("takes the globals that were declared, in any way", function()
      local fn = compile [[
        global a, b = 1, 2
        global c <const> = 3
        global function sum() return a + b + c end
        return function() global math; global <const> *; return math.abs(-sum()) end]]
      assert.equal(6, gmp.offload(fn))
    end)

    it("is refused if it assigns a declared global, or defines one that the script has", function()
      local statements = { "total = 2", "global total = 2", "global function total() end" }
      for _, statement in ipairs(statements) do
        local source = "global total = 1; return function() %s; return total end"
        refuses("'total'", gmp.offload, compile(source:format(statement)))
      end
    end)

    it("reads its named varargs in place, as a table and through a closure", function()
      for _, body in ipairs {
        "return args[1] + args[args.n] + base",
        "args[2] = args[3] + base; local a, b = ...; return a + b",
        "return (function() return args[1] + args[3] + base end)()",
      } do
        local fn = compile("local base = 10; return function(_, ...args) " .. body .. " end")
        assert.equal(14, gmp.offload(fn, 0, 1, nil, 3))
      end
    end)

    it("does not mistake a vararg for the table that its register held before", function()
      local fn = compile [[
        local limits <const> = gmp.const { 1 }
        return function(...args)
          do local _ = limits end
          local list = args[1]
          list[1] = limits[1] + 1
          return list[1]
        end]]
      assert.equal(2, gmp.offload(fn, {}))
    end)

    it("is refused if it captures named varargs, which are a table", function()
      local source = "return (function(...args) return function() args[1] = 2 end end)(1)"
      refuses(strip and "table" or "'args'", gmp.offload, compile(source))
    end)

    it("takes each iteration's own loop variables", function()
      local list = compile [[
        local list = {}
        for i = 1, 2 do list[i] = function() return i end end
        for k, v in pairs { a = "b" } do list[3] = function() return k .. v end end
        return list]]
      assert.same(
        { 1, 2, "ab" },
        { gmp.offload(list[1]), gmp.offload(list[2]), gmp.offload(list[3]) }
      )
    end)

    it("keeps repeated strings, large integers, long lists and distant lines", function()
      local fn = compile(([[
        local same = "same"
        return function()
          local list = { %s math.mininteger, 0x7fffffffffffffff, -1 << 40 } %s
          return #list, list[1] == same, list[102], (function() return "same" end)(),
            debug.getinfo(1, "l").currentline
        end]]):format(("'same',"):rep(100), ("\n"):rep(300)))
      assert.same({ fn() }, { gmp.offload(fn) })
    end)
  end)
end

describe("a module's state in Lua 5.5", function()
  for name, read in pairs {
    ["a declared global"] = "global require; return require('config').db.port",
    ["named varargs"] = "return (function(...args) return args[1].port end)(config.db)",
    ["a table of named varargs"] = [[
      return (function(...args) args.n = 1 return (...).port end)(config.db)]],
    ["a loop's variable"] = "for _, db in pairs { config.db } do return db.port end",
    ["a long list"] = ("return ({ %s config.db })[71].port"):format(("0,"):rep(70)),
    ["the branch after a break"] = [[
      local db = config.db
      for i = 1, 2 do if i == 2 then db = {} break else return db.port end end]],
  } do
    it("is checked when it is read through " .. name, function()
      support.check(([[
        package.preload.config = load "return { db = { port = 1 } }"
        local config = require "config"
        local function read() %s end
        assert(gmp.offload(read) == 1)
        config.db.port = 2
        require("spec.support.values").refuses("config.db", gmp.offload, read)
      ]]):format(read))
    end)
  end
end)

describe("a coroutine of Lua 5.5", function()
  it("closes itself, and may block meanwhile", function()
    local closed
    local co = coroutine.create(function()
      local _ <close> = gmp.defer(function()
        closed = gmp.offload(type, 1)
      end)
      pcall(coroutine.close)
      error "went on"
    end)
    assert.same({ true }, { coroutine.resume(co) })
    assert.same({ "number", "dead" }, { closed, coroutine.status(co) })
  end)

  it(
    "cannot close itself if it is a goroutine, in one of gmp's scopes, or under a C function",
    function()
      refuses("cannot close a goroutine", gmp.run, coroutine.close)
      refuses("C-call boundary", coroutine.wrap(gmp.timeout), 60, coroutine.close)
      refuses("C-call boundary", coroutine.wrap(gmp.shield), coroutine.close)
      refuses("across gmp.preemptible", coroutine.wrap(gmp.preemptible), coroutine.close)
      refuses("C-call boundary", coroutine.wrap(string.gsub), "x", ".", function()
        coroutine.close()
      end)
    end
  )

  it("closes itself in a sandbox, and does not escape a halt that way", function()
    local box <close> = gmp.sandbox { cpu = 0.05 }
    assert.same(
      { true, true },
      { box:run "return coroutine.resume(coroutine.create(coroutine.close))" }
    )
    assert.is_false((box:run [[
      while true do
        coroutine.wrap(function()
          local _ <close> = setmetatable({}, { __close = function() while true do end end })
          coroutine.close()
        end)()
      end]]))
  end)
end)
