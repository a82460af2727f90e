local gmp = require "gmp"
local helpers = require "spec.support.values"
local support = require "spec.support"

local refuses = helpers.refuses

-- Runs a chunk, named "job", in an environment like a script's. Returns what it returns.
local function compile(source, strip)
  local environment = setmetatable({ gmp = gmp }, { __index = _G })
  local chunk = assert(load(source, "=job", "t", environment))
  return assert(load(string.dump(chunk, strip), "=job", "b", environment))()
end

local function run(source, strip)
  return gmp.offload(compile(source, strip))
end

-- Source that fills a function's table of constants, so that Lua reaches globals in another way.
local padding = {}
for i = 1, 300 do
  padding[i] = ("%q"):format("constant " .. i)
end
padding = "local _ = {" .. table.concat(padding, ",") .. "} "

for _, strip in ipairs { false, true } do
  describe(strip and "a stripped function" or "a function", function()
    it("takes a snapshot of what it captures", function()
      local fn, change = compile(
        [[local n, s, no = 1, "text", nil
          return function() return n, s, no end, function() n = 2 end]],
        strip
      )
      assert.same({ 1, "text" }, { gmp.offload(fn) })
      change()
      assert.same({ 2, "text" }, { gmp.offload(fn) })
    end)

    it("brings the functions that it calls, recursive ones too", function()
      local source = [[
        local odd
        local function even(n) return n == 0 or odd(n - 1) end
        function odd(n) return n ~= 0 and even(n - 1) end
        function fib(n) return n < limit and n or fib(n - 1) + fib(n - 2) end
        limit = 2
        return function() return even(10), fib(10), math.abs(-1) end]]
      assert.same({ true, 55, 1 }, { run(source, strip) })
    end)

    it("finds globals in nested functions, with long names and among many constants", function()
      local long = ("name"):rep(20)
      local source = ("a, b, %s = 1, 2, 3; return function() %s"):format(long, padding)
        .. ("return (function() return a end)() + b + %s end"):format(long)
      assert.equal(6, run(source, strip))
    end)

    it("may capture as many variables as Lua allows", function()
      local outer, inner = {}, {}
      for i = 1, 255 do
        table.insert(i <= 150 and outer or inner, ("local v%d = %d"):format(i, i))
      end
      local sum = (table.concat(outer) .. table.concat(inner)):gsub("local (v%d+) = %d+", "+%1")
      local source = ("%s return (function() %s return function() return 0%s end end)()"):format(
        table.concat(outer, " "),
        table.concat(inner, " "),
        sum
      )
      assert.equal(255 * 128, run(source, strip))
    end)

    it("may change its own variables, its arguments, modules and new globals", function()
      local source = [[
        local config = gmp.const { list = { 1 } }
        return function()
          local n, t = 0, config
          local function count() n = n + 1 end
          count()
          t = {}
          t.x = config.list[1]
          local u = {}
          if n == 0 then u = config else u.y = 1 end
          package.path = ""
          fresh = n + t.x + u.y
          return fresh
        end]]
      assert.equal(3, run(source, strip))
    end)

    local offences = {
      { "local n = 0", "n = 1", "assigns to the captured variable" },
      { "local n", "return function() n = 1 end", "assigns to the captured variable" },
      { "total = 0", "total = total + 1", "assigns to the global 'total'" },
      { "total = false", padding .. "total = 1", "assigns to the global 'total'" },
      { "local t = {}", "return #t", "captures the table" },
      { "local t = setmetatable({}, { __index = {} })", "return t", "captures the table" },
      { "cache = {}", "return cache", "uses the global table 'cache'" },
      { "local c = gmp.const {}", "c.x = 1", "field of the const table" },
      { "local c = gmp.const {}", "c[1] = 1", "field of the const table" },
      { "local c = gmp.const {}", "c[...] = 1", "field of the const table" },
      { "local c = gmp.const {}", "c.a[2].b = ... and 1 or 2 > 1", "field of the const table" },
      { "local c = gmp.const {}", "local d = c.a; if ... then d.b = 1 end", "field of the const" },
      { "local c = gmp.const {}", "local d = c; return function() d.b = 1 end", "field of the" },
      { "C = gmp.const {}", "C.x = 1", "field of the const table 'C'" },
      { "local n; local function f() n = 1 end", "f()", "assigns to the captured variable" },
      { "local f = io.stdout", "return f", "userdata (FILE*)" },
    }
    for _, case in ipairs(offences) do
      it(("is refused for `%s` after `%s`"):format(case[2]:sub(-45), case[1]), function()
        local fn = compile(("%s\nreturn function(...)\n%s\nend"):format(case[1], case[2]), strip)
        local message = refuses(case[3], gmp.spawn, fn)
        assert.is_truthy(message:find(strip and "an unknown line" or "job:[13]"))
      end)
    end

    it("is judged rightly among random statements", function()
      local harmless = {
        "local a = n + #c.list",
        "own.x = c.list[1]",
        "for i = 1, 2 do own[i] = n end",
        "for k, v in pairs(c) do own[k] = v end",
        "do local n = n; n = n + 1 end",
        "do local c = {}; c.x = g end",
        "do local d = c; d = {}; d.x = 1 end",
        "own[c] = n > 0 and c.list or own",
        "(function(c) c.x = n end)(own)",
        "do local t = setmetatable({}, c); t.x = 1 end",
        "\n" .. ("\n"):rep(200),
        padding,
      }
      local harmful = { "n = 2", "g = 2", "c.x = n > 0", "c.list[n] = 1", "own.y, c.y = 1, 2" }
      local wrappers =
        { "do %s end", "if n then %s end", "(function() %s end)()", "repeat %s until n" }
      for _ = 1, 100 do
        local lines =
          { "local n, c = 1, gmp.const { list = {} }; g = 1; return function() local own = {}" }
        local offence, line = math.random(20), nil
        for i = 1, 10 do
          local pool = i == offence and harmful or harmless
          if i == offence then
            line = select(2, table.concat(lines, "\n"):gsub("\n", "")) + 2
          end
          lines[#lines + 1] = ";"
            .. wrappers[math.random(#wrappers)]:format(pool[math.random(#pool)])
        end
        local fn = compile(table.concat(lines, "\n") .. " end", strip)
        if line then
          refuses(
            { "assigns to", strip and "unknown line" or ("job:%d,"):format(line) },
            gmp.spawn,
            fn
          )
        else
          gmp.offload(fn)
        end
      end
    end)
  end)
end

describe("a refusal", function()
  it("names the variable, the line and the way out", function()
    local result = support.run [[
      local total = 0
      gmp.spawn(function()
        total = total + 1
      end)]]
    assert.equal(1, result.status)
    assert.matches(
      ":2: cannot send the function at [^ ]+:2 to another heap: it assigns to the captured "
        .. "variable 'total' at [^ ]+:3, .*channel.*gmp%.go",
      result.stderr
    )
  end)

  it("offers an argument and gmp.const for a table", function()
    local fn = compile "local jobs = {}\nreturn function()\nreturn jobs[1] end"
    refuses({ "captures the table 'jobs' at job:3", "as an argument", "gmp.const" }, gmp.spawn, fn)
  end)

  it("says how the function came to be sent", function()
    local fn = compile [[local seen = {}
      local function note() return seen end
      local tools = gmp.const { note = note }
      return function() return tools end]]
    refuses("function 'tools.note' at job:2, used by the function at job:4", gmp.spawn, fn)
    refuses("used by the function 'args[1].work' at job:4", gmp.spawn, print, { work = fn })
  end)

  it("gives the path from a captured variable", function()
    local fn =
      compile "local c = gmp.const { log = { io.stdout } }\nreturn function()\nreturn c end"
    refuses("'c.log[1]' (used at job:3 by the function at job:2)", gmp.spawn, fn)
  end)
end)

describe("a function in another heap", function()
  it("reports errors with its own file and line", function()
    refuses("job:3: oops", run, "return function()\n\nerror 'oops' end")
  end)

  it("has variables of its own in each closure of one prototype", function()
    local function constant(n)
      return function()
        return n
      end
    end
    local one, two, again = helpers.echo(constant(1), constant(2), constant(1))
    assert.same({ 1, 2, 1 }, { one(), two(), again() })
  end)

  it("is never mistaken for one that was collected, or forgotten by the cache", function()
    local channel = helpers.shared_channel()
    for i = 1, 5000 do
      channel:send(load("return " .. i))
      assert(channel:recv()() == i)
    end
  end)

  it("may capture a table of C functions", function()
    local operations = { max = math.max }
    assert.equal(
      2,
      gmp.offload(function()
        return operations.max(1, 2)
      end)
    )
  end)

  it("may capture a metatable that has no __index", function()
    local source = [[
      local meta = {}
      function meta.__unm(v) return setmetatable({ -v[1] }, meta) end
      return function() return (-setmetatable({ 2 }, meta))[1] end]]
    assert.equal(-2, run(source))
  end)

  it("leaves that heap's globals alone, and sees those that are not the script's", function()
    support.check [[
      limit = 1
      local function get_limit() return limit end
      local inbox, outbox = gmp.chan(), gmp.chan()
      gmp.spawn(function()
        resident = "here"
        for fn in inbox:iter() do outbox:send { fn() } end
      end)
      inbox:send(function() return limit, resident, rawget(_G, "limit"), get_limit end)
      local reply = outbox:recv()
      assert(reply[1] == 1 and reply[2] == "here" and reply[3] == nil)
      limit = 2
      assert(reply[4]() == 1 and limit == 2)
      inbox:send(get_limit)
      assert(outbox:recv()[1] == 2)
      inbox:send(reply[4])
      assert(outbox:recv()[1] == 1)
    ]]
  end)

  it("sees a standard global as the script redefined it", function()
    local output = support.check [[
      local type_name = type
      function type(v) return "my " .. type_name(v) end
      print, unpack = io.write, table.unpack
      gmp.offload(function() print(type(1), unpack { 1, 2 }) end)
    ]]
    assert.equal("my number12", output)
  end)

  it("is not upset by strict globals", function()
    support.check [[
      setmetatable(_G, { __index = function(_, name) error(name .. " is not declared") end })
      assert(gmp.offload(function() return undeclared == nil end))
    ]]
  end)

  it("takes from a custom _ENV only the names that it reads", function()
    local environment = { a = 1, unsendable = io.stdout, type = type }
    local fn = load("fresh = a; return type(fresh), os, _ENV", "=job", "t", environment)
    local kind, os_library, copy = gmp.offload(fn)
    assert.same({ "number", nil, { a = 1, fresh = 1, type = type } }, { kind, os_library, copy })
  end)
end)
