local support = require "spec.support"

local failing = [[
  local function inner(request) return request.user.name end
  local function handler() return (inner {}) end
]]

describe("the message handler of xpcall", function()
  local scopes = {
    "gmp.timeout, 60",
    "gmp.shield",
    "gmp.preemptible",
    "gmp.timeout, 60, gmp.shield, gmp.preemptible, gmp.timeout, 60",
  }
  for _, scope in ipairs(scopes) do
    it("runs once, over the failing frames, through " .. scope, function()
      support.check(failing .. ([[
        local function try()
          local calls = 0
          local function call(f, ...) f(...) end
          local _, result = xpcall(function() call(%s, handler) end, function(message)
            calls = calls + 1
            return { debug.traceback(message) }
          end)
          assert(calls == 1 and result[1]:find ":1: in upvalue 'inner'", result[1])
        end
        try()
        gmp.run(try)
        coroutine.wrap(try)()
      ]]):format(scope))
    end)
  end

  it("does not see a timeout's own cancellation", function()
    support.check [[
      local ok, finished, why = xpcall(gmp.timeout, os.exit, 0.001, gmp.sleep, 1)
      assert(ok and finished == false and why == "timeout")
    ]]
  end)

  it("still sees an error in a <close> handler after one has left a scope", function()
    support.check [[
      local seen = {}
      local _, last = xpcall(function()
        local _ <close> = setmetatable({}, { __close = function() error("second", 0) end })
        gmp.shield(error, "first", 0)
      end, function(message) seen[#seen + 1] = message; return message .. "!" end)
      assert(table.concat(seen, " ") == "first second" and last == "second!")
    ]]
  end)

  it("does so too after an error that Lua takes for a lack of memory", function()
    support.check [[
      local _, last = xpcall(function()
        local _ <close> = gmp.defer(error, "second", 0)
        local _ <close> = gmp.defer(collectgarbage)
        gmp.shield(error, "first", 0)
      end, function(text) return text == "first" and "not enough memory" or text .. "!" end)
      assert(last == "second!", last)
    ]]
  end)
end)

describe("an error that is raised again", function()
  local calls = {
    "gmp.run(handler)",
    "gmp.offload(handler)",
    "gmp.task(handler):wait()",
    "gmp.pool { size = 1 }:run(handler)",
    "gmp.pool { size = 1 }:map(handler, { 1 })",
    "local g = gmp.group(); g:go(handler); g:wait()",
    "local g = gmp.group(); g:spawn(handler); g:wait()",
    "gmp.timeout(60, gmp.run, gmp.offload, handler)",
  }
  for _, call in ipairs(calls) do
    it("keeps its value, and is reported with both stacks, by " .. call, function()
      local caller = failing .. ("local function caller() %s end\n"):format(call)
      local starts = {
        "gmp.go(function() caller() end); gmp.sleep(60)",
        "io.stderr:write(select(2, xpcall(function() caller() end, debug.traceback))); os.exit(1)",
        not support.portable_vm and "caller()" or nil, -- Lua's API does not show a host's handler.
      }
      for _, start in ipairs(starts) do
        local result = support.run(caller .. start)
        assert.equal(1, result.status)
        assert.matches(
          ":3: in %a+ 'caller'.*came from another goroutine.*:1: in upvalue 'inner'",
          result.stderr
        )
      end
      support.check(caller .. [[
        assert(select(2, pcall(caller)):find "^[^\n]*attempt to index[^\n]*$")
        assert(select(2, xpcall(caller, string.upper)):find "^[^\n]*ATTEMPT TO INDEX[^\n]*$")
      ]])
    end)
  end
end)
