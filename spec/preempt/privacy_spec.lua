local support = require "spec.support"

-- Each case is what the script defines, and what a goroutine does before it spins. The goroutine is
-- private if its sibling runs during the spin, which ends then or after many slices of CPU time.
local function verdicts(cases)
  local lines = { "gmp.config { slice = 0.001 }" }
  for _, case in ipairs(cases) do
    lines[#lines + 1] = ([[
      assert(load [==[local gmp, clock = ...
        %s
        local sibling, verdict = gmp.atomic(), gmp.chan(1)
        gmp.go(function()
          if sibling:load() > 0 then %s end
          verdict:send "started"
          local limit = clock() + %s
          while sibling:load() == 0 and clock() < limit do end
          verdict:send(sibling:load() > 0)
        end)
        verdict:recv()
        sibling:add()
        print(verdict:recv())
        %s
      ]==])(gmp, os.clock);]]):format(
      case[1],
      case[2],
      case.private and 5 or 0.04,
      case.after or ""
    )
  end
  return support.check(table.concat(lines, "\n")):gmatch "%a+"
end

local cases = {
  { "", "", private = true },
  { "local n, s = 1, 'text'", "print(n, s)", private = true },
  { "", "local t = { math.pi, string.rep('x', 2) }; t[1] = table.concat(t)", private = true },
  { "local function fib(n) return n < 2 and n or fib(n - 1) end", "fib(3)", private = true },
  { "local fixed <const> = tostring(1)", "print(fixed)", private = true },
  { "local function unused() local n; n = 2 end; local n = 1", "print(n)", private = true },
  { "", "io.open 'x'", private = true },
  { "local buffer = gmp.buffer(1)", "buffer:put(1, 'x')" },
  { "local view = gmp.buffer(1):view 'u8'", "view[1] = 1" },
  { "local floor, lock = math.floor, gmp.mutex()", "gmp.sleep(floor(lock))", private = true },
  { "local a = 1", "print(a)", after = "a = 2" },
  { "local a = 1; local function set() a = 2 end", "print(a)" },
  { "local a = 1", "print(a)", after = "pcall(function() return function() a = 2 end end)" },
  { "local a = 0 / 0", "print(a)", after = "a = 2" },
  {
    "local function new() local a; return function() return a end, function() a = 1 end end\n"
      .. "local f, set = new()",
    "f()",
  },
  { "local f = print; local function use() f() end", "use()", after = "f = type" },
  { "level = 1", "print(level)", after = "level = 2" },
  { "local function set() mode = 2 end", "print(mode)" },
  { "local function set() _G.speed = 2 end", "print(speed)" },
  { "", "math.random()" },
  { "", "math.randomseed(1)" },
  { "local random = math.random", "random()" },
  { "local m = math", "m.random()" },
  { "local name = 'random'", "math[name]()" },
  { "", "io.write 'x'" },
  { "", "io.read()" },
  { "", "io.stdout:write 'x'" },
  { "local write = io.write", "write 'x'" },
  { "function string.shout(s) return s end", "('x'):shout()" },
  { "function table.size() end", "table.size()" },
  { "os.difftime = require('probe').block", "os.difftime()" },
  { "local function swap() math.floor = math.ceil end", "math.floor(1)" },
  {
    "local m = math; local function swap() m.floor = m.ceil end; keep = swap",
    "math.floor(1)",
    after = "keep = nil",
  },
  { "local function swap() string.upper = string.lower end", "('x'):upper()" },
  { "local function swap() tostring = type end", "tostring(1)" },
  { "math.tau = 6", "print(math.tau)" },
  {
    "getmetatable('').__call = function() calls = 1 end",
    "",
    after = "getmetatable('').__call = nil",
  },
  { "local n = 0", "n = n + 1" },
  { "", "fresh = 1" },
  { "local t = {}", "print(t[1])" },
  { "shared = {}", "print(shared)" },
  { "local c = gmp.const {}", "print(c)" },
  { "local n = 0; local function bump() n = n + 1 end", "bump()" },
  { "local shapes = require 'spec.support.shapes'", "print(shapes)" },
  { "local made = require('spec.support.shapes').made", "made()" },
  { "local block = require('probe').block", "block(0)" },
  { "local next_word = ('a b'):gmatch '%a'", "next_word()" },
  { "local file = io.stdout", "print(file)" },
  { "local co = coroutine.create(print)", "print(co)" },
  { "", "math.counter = 1" },
  { "utf8.cache = {}", "print(utf8.cache)" },
  { "", "print(_G.anything)" },
  { "", "print(_ENV[1])" },
  { "", "require 'anything'" },
  { "", "load 'x = 1'" },
  { "", "debug.getregistry()" },
  { "", "print(package.loaded)" },
}

local cases_of_lua55 = {
  { "global *; global width = 1", "print(width)", private = true },
  { "global *; global function twice(n) return 2 * n end", "twice(1)", private = true },
  { "local function last(...list) return list[list.n] end", "last(1)", private = true },
  { "local function swap(...list) list[1] = 2 return ... end", "swap(1)", private = true },
  {
    "local function new() for i = 1, 2 do return function() return i end end end local f = new()",
    "f()",
    private = true,
  },
  { "", "table.create(1)", private = true },
  { "", "global defined = 1" },
  { "", "global function made() end" },
  { "global *; global height = 1", "print(height)", after = "height = 2" },
  { "global *; local function define() global depth = 1 end", "print(depth)" },
  { "local first = (function(...list) return function() return list[1] end end)()", "first()" },
}

describe("a goroutine's function", function()
  it("is private only if it can reach nothing that a sibling might change", function()
    for _, list in ipairs { cases, support.lua55 and cases_of_lua55 or nil } do
      local next_verdict = verdicts(list)
      for _, case in ipairs(list) do
        assert.equal(tostring(case.private or false), next_verdict(), case[1] .. " / " .. case[2])
      end
    end
  end)

  it("is judged rightly however the cases are nested and combined", function()
    local wrappers = {
      "do %s end",
      "for _ = 1, 2 do %s end",
      "repeat %s until true",
      "if false then else %s end",
      "pcall(function() %s end)",
      "local function inner() return function() %s end end",
    }
    local harmless, mixed = {}, {}
    for _, case in ipairs(cases) do
      harmless[#harmless + 1] = case.private and case or nil
    end
    for i = 1, 20 do
      local odd, odd_place = cases[math.random(#cases)], math.random(4)
      local definitions, statements = {}, {}
      for place = 1, 4 do
        local case = place == odd_place and odd or harmless[math.random(#harmless)]
        statements[place] = wrappers[math.random(#wrappers)]:format(case[2])
        definitions[place] = case[1]
      end
      -- Last, so that no other definition hides it.
      definitions[#definitions + 1] = odd[1]
      mixed[i] = {
        table.concat(definitions, "; "),
        table.concat(statements, "; "),
        private = odd.private,
        after = odd.after,
      }
    end
    local next_verdict = verdicts(mixed)
    for _, case in ipairs(mixed) do
      assert.equal(tostring(case.private or false), next_verdict(), case[1] .. " / " .. case[2])
    end
  end)

  it("is not judged by code that has ended, though that is not yet collected", function()
    local ended =
      [[collectgarbage "stop"; load "local gmp = ...; gmp.go(type, 1); math.tau = 6" (gmp)]]
    assert.equal("true", verdicts { { ended, "math.floor(1)", private = true } }())
  end)

  it("may read the globals that its script has finished defining", function()
    support.check [[
      _G.LIMIT = 2
      function fib(n) return n < LIMIT and n or fib(n - 1) + fib(n - 2) end
      gmp.go(function() fib(undefined or 100) end)
      gmp.sleep "1ms"
    ]]
  end)

  it("gives what plain coroutines would, with variables that a sibling assigns", function()
    for _, declaration in ipairs { "local a, b = 50, 50", "a, b = 50, 50" } do
      for _, change in ipairs { "gmp.go(function() %s end)", "gmp.yield() %s" } do
        for _, strip in ipairs { "false", "true" } do
          assert.equal(
            "100\n",
            support.check(([[
            gmp.config { slice = 0.001 }
            load(string.dump(function(gmp)
              %s
              local done = gmp.chan(1)
              gmp.go(function()
                local first, limit = a, os.clock() + 0.03
                while os.clock() < limit do end
                done:send(first + b)
              end)
              %s
              print(done:recv())
            end, %s))(gmp)
          ]]):format(declaration, change:format "a, b = a - 10, b + 10", strip))
          )
        end
      end
    end
  end)

  it("is not private once it has taken its pool heap's state", function()
    support.check [[
      gmp.config { slice = 0.001 }
      local pool <close> = gmp.pool { size = 1, init = function() return { total = 0 } end }
      local function add()
        local state = gmp.state()
        gmp.yield()
        local total, limit = state.total, os.clock() + 0.04
        while os.clock() < limit do end
        state.total = total + 1
      end
      for _ = 1, 3 do pool:go(add) end
      pool:wait()
      assert(pool:run(function() return gmp.state().total end) == 3)
    ]]
  end)
end)

-- Each case is what the variable `given` holds until the goroutine first blocks, and what the
-- goroutine does then and after it. The script keeps `kept`.
local holdings = {
  { "kept", "local t = given; pause(); spin()" },
  { "kept", "local t = { { [given] = 1 } }; pause(); spin()" },
  { "kept", "local t = setmetatable({}, given); pause(); spin()" },
  { "{ kept }", "local t = given; pause(); spin()" },
  { "weak[1]", "local t = given; pause(); spin()" },
  { "kept", "local function use(...) pause(); spin() end; use(given)" },
  { "kept", "type(given, pause(), spin())" },
  { "kept", "for _ in next, given do pause(); spin() end" },
  { "kept", "local t = given; pause(); coroutine.wrap(spin)()" },
  { "kept", "coroutine.wrap(function() local t = given; pause(); spin() end)()" },
  {
    "kept",
    "local co = coroutine.wrap(function(t) pause(); coroutine.yield() end); co(given); spin()",
  },
  { "function() total = total + 1 end", "local f = given; pause(); spin()" },
  { "function() fresh = 1 end", "local f = given; pause(); spin()" },
  { "function() return kept end", "local f = given; pause(); spin()" },
  { "function() given = nil; return kept end", "local t = given(); spin()" },
  { "load", "local f = given; pause(); spin()" },
  { "thread", "local co = given; pause(); spin()" },
  { "kept", "local t = given; t = nil; pause(); spin()", private = true },
  { "{ {} }", "local t = given; pause(); spin()", private = true },
  {
    "1",
    "local t = setmetatable({ given, {} }, { __index = math }); pause(); spin()",
    private = true,
  },
  { "1", "local n = 0; local function f() n = n + 1; spin() end; pause(); f()", private = true },
  { "1", "for _ in ipairs { 1 } do for _ in ('a'):gmatch '.' do spin() end end", private = true },
  { "1", "coroutine.wrap(function() local t = {}; pcall(spin) end)()", private = true },
  { "1", "gmp.timeout(60, function() local t = {}; spin() end)", private = true },
  { "gmp.mutex()", "local _ <close> = given:lock(); spin()", private = true },
  { "1", "local _ <close> = gmp.defer(type, {}); spin()", private = true },
  { "gmp.chan(1)", "given:send(1); for _ in given:iter() do spin(); break end", private = true },
  { "gmp.chan(1)", "local cases = { { given, 1 } }; gmp.select(cases); spin()", private = true },
  { "gmp.chan(1)", "given:send(1, spin())", private = true },
}

describe("a goroutine's frames", function()
  it("keep it from being private while they hold what a sibling can reach", function()
    local lines = { "gmp.config { slice = 0.001 }" }
    for _, case in ipairs(holdings) do
      lines[#lines + 1] = ([[
        do
          local kept, total, thread = { 1 }, 0, coroutine.create(print)
          collectgarbage "stop" -- Until `given` has been taken from `weak`.
          local weak = setmetatable({ {} }, { __mode = "v" })
          local sibling, verdict = gmp.atomic(), gmp.chan()
          local function pause() verdict:send "clear"; gmp.yield() end
          local function spin()
            verdict:send "spinning"
            local limit = os.clock() + %s
            while sibling:load() == 0 and os.clock() < limit do end
            verdict:send(sibling:load() > 0)
          end
          local function start()
            local given; given = %s
            collectgarbage "restart"
            gmp.go(function() %s end)
            return function() return given end
          end
          local reader = start()
          for message in verdict:iter() do
            if message == "clear" then debug.setupvalue(reader, 1, nil) end
            if message == "spinning" then sibling:add() end
            if type(message) == "boolean" then print(message); break end
          end
        end]]):format(case.private and 5 or 0.03, case[1], case[2])
    end
    local next_verdict = support.check(table.concat(lines, "\n")):gmatch "%a+"
    for _, case in ipairs(holdings) do
      assert.equal(tostring(case.private or false), next_verdict(), case[1] .. " / " .. case[2])
    end
  end)

  it("may hold its own tables in a large heap, beside parked goroutines", function()
    support.check [[
      local ballast, never, done = {}, gmp.chan(), gmp.atomic()
      for i = 1, 100000 do ballast[i] = { i } end
      for _ = 1, 1000 do gmp.go(never.recv, never) end
      assert(collectgarbage "count" > 6000)
      gmp.go(function() local own = { 0 }; while done:load() == 0 do own[1] = own[1] + 1 end end)
      gmp.yield()
      done:add()
    ]]
  end)

  it("may have stale registers, from the goroutine that had them before", function()
    support.check [[
      local kept, done = {}, gmp.atomic()
      gmp.run(function() local _, _, _, _, _, _ = kept, kept, kept, kept, kept, kept end)
      gmp.go(function() while done:load() == 0 do end; return 1, 2, 3, 4, 5, 6 end)
      gmp.yield()
      done:add()
    ]]
  end)
end)
