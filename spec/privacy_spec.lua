local support = require "spec.support"

-- Each case is what the script defines, and what a goroutine does before it spins. The goroutine is
-- private if its sibling runs during the spin, which ends then or after many slices of CPU time.
local function verdicts(cases)
  local lines = { "gmp.config { slice = 0.001 }; local clock = os.clock" }
  for _, case in ipairs(cases) do
    lines[#lines + 1] = ([[
      do
        %s
        local sibling_ran, verdict = false, gmp.chan(1)
        gmp.go(function()
          if sibling_ran then %s end
          verdict:send "started"
          local limit = clock() + %s
          while not sibling_ran and clock() < limit do end
          verdict:send(sibling_ran)
        end)
        verdict:recv()
        sibling_ran = true
        print(verdict:recv())
      end]]):format(case[1], case[2], case.private and 5 or 0.04)
  end
  return support.check(table.concat(lines, "\n")):gmatch "%a+"
end

local cases = {
  { "", "", private = true },
  { "local n, s = 1, 'text'; flag = false", "print(n, s, flag, undefined)", private = true },
  { "", "local t = { math.pi, string.rep('x', 2) }; t[1] = table.concat(t)", private = true },
  { "local function fib(n) return n < 2 and n or fib(n - 1) end", "fib(3)", private = true },
  { "function double(n) return 2 * n end", "double(1)", private = true },
  { "local floor, lock = math.floor, gmp.mutex()", "gmp.sleep(floor(lock))", private = true },
  { "", "io.stdout:write 'x'", private = true },
  { "local n = 0", "n = n + 1" },
  { "", "fresh = 1" },
  { "local t = {}", "print(t[1])" },
  { "shared = {}", "print(shared)" },
  { "local c = gmp.const {}", "print(c)" },
  { "local n = 0; local function bump() n = n + 1 end", "bump()" },
  { "local shapes = require 'spec.values.shapes'", "print(shapes)" },
  { "local made = require('spec.values.shapes').made", "made()" },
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

describe("a goroutine's function", function()
  it("is private only if it can reach nothing that a sibling might change", function()
    local next_verdict = verdicts(cases)
    for _, case in ipairs(cases) do
      assert.equal(tostring(case.private or false), next_verdict(), case[1] .. " / " .. case[2])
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
