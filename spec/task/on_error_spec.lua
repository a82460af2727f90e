-- A group's on_error, and task:traceback().
local gmp = require "gmp"
local support = require "spec.support"
local tasks_support = require "spec.support.tasks"

local function explode(err)
  error(err, 0)
end

local function fail(err)
  explode(err)
end

describe("a group with on_error", function()
  it("passes each error on at once, and cancels nothing", function()
    local errors, gate, err = gmp.chan(2), gmp.chan(), { code = 1 }
    local group <close> = gmp.group {
      on_error = function(value, traceback)
        errors:send { value, traceback, gmp.context().id }
      end,
    }
    local bystander = group:go(gate.recv, gate)
    local sibling = gmp.with({ id = 7 }, group.go, group, fail, err)
    local report = errors:recv()
    assert.equal(err, report[1])
    assert.matches("explode", report[2])
    assert.equal(7, report[3])
    group:spawn(fail, err)
    report = errors:recv()
    assert.same(err, report[1])
    assert.matches("explode", report[2])
    gate:send "untouched"
    group:wait()
    assert.equal("untouched", bystander:wait())
    assert.equal(err, select(2, pcall(sibling.wait, sibling)))
  end)

  it("has dealt with every error when :wait() returns, and reports none", function()
    support.check [[
      local function run()
        local count = 0
        local group = gmp.group {
          limit = 3,
          on_error = function() gmp.yield(); count = count + 1 end,
        }
        for round = 1, 2 do
          for _ = 1, 10 do group:go(error, {}); group:spawn(error, "remote") end
          group:wait()
          assert(count == 20 * round)
        end
        group:go(gmp.sleep, 100)
        group:spawn(gmp.sleep, 100)
        group:cancel()
        group:wait()
        assert(count == 40)
      end
      run()
      gmp.offload(run)
      gmp.test(run)
    ]]
  end)

  it("gets the errors of tasks that other heaps add", function()
    local errors = {}
    local group = gmp.group {
      on_error = function(err)
        errors[#errors + 1] = err
      end,
    }
    gmp.offload(function()
      group:go(fail, { "sibling" })
      group:wait()
      group:spawn(fail, "spawned")
      group:wait()
    end)
    assert.same({ { "sibling" }, "spawned" }, errors)
  end)

  it("keeps its heap and its function for a task that it has spawned", function()
    local errors, gate = gmp.chan(), gmp.chan()
    gmp.offload(function()
      local function on_error(err)
        errors:send(err)
      end
      gmp.group({ on_error = on_error }):spawn(function()
        fail(gate:recv())
      end)
      collectgarbage()
    end)
    gate:send "late"
    assert.equal("late", errors:recv())
  end)

  it("may be canceled by the function, which is shielded", function()
    local group, logged
    group = gmp.group {
      on_error = function()
        group:cancel()
        gmp.sleep(0)
        logged = true
      end,
    }
    local bystander = group:go(gmp.sleep, 100)
    group:go(fail, "fatal")
    group:wait()
    assert.is_true(logged)
    tasks_support.assert_canceled(bystander)
  end)

  it("reports the function's own error, and any that outlives its heap", function()
    support.check [[
      local reports = gmp.chan(3)
      gmp.config { on_error = function(err) reports:send(err) end }
      local group = gmp.group { on_error = function(err) error("again: " .. err, 0) end }
      group:go(error, "here", 0)
      assert(reports:recv() == "again: here")
      group:spawn(error, "there", 0)
      assert(reports:recv() == "again: there")
      group:wait()
      group = gmp.offload(gmp.group, { on_error = print })
      while gmp.stats().heaps > 1 do gmp.sleep "1ms" end
      group:go(error, "orphan", 0)
      group:wait()
      assert(reports:recv() == "orphan")
    ]]
  end)

  it("is collected although its function refers to it", function()
    local weak = setmetatable({}, { __mode = "v" })
    gmp.run(function()
      local group
      group = gmp.group {
        on_error = function()
          return group
        end,
      }
      group:spawn(fail, "boom")
      group:wait()
      weak[1] = group
    end)
    collectgarbage()
    assert.is_nil(weak[1])
  end)

  it("must have a function", function()
    tasks_support.assert_raises("'on_error' must be a function", gmp.group, { on_error = 1 })
  end)
end)

describe("task:traceback()", function()
  it("is the stack at which the task failed, in any heap", function()
    local pool <close> = gmp.pool { size = 1 }
    for _, task in ipairs { gmp.task(fail, {}), pool:go(fail, "boom") } do
      assert.is_false((pcall(task.wait, task)))
      assert.matches("stack traceback:.*explode", task:traceback())
    end
  end)

  it("is nil for a task that runs, has returned or was canceled", function()
    local returned, sleeper = gmp.task(os.time), tasks_support.begin(gmp.sleep, 100)
    assert.is_nil(sleeper:traceback())
    sleeper:close()
    returned:wait()
    assert.is_nil(sleeper:traceback())
    assert.is_nil(returned:traceback())
  end)
end)
