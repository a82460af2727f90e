-- Groups that have not left their heap, and tasks that were started without a handle.
local gmp = require "gmp"

describe("group:go as a statement", function()
  it("allocates no handle", function()
    local function bytes_for(start)
      local group <close> = gmp.group()
      local function round()
        for _ = 1, 50 do
          start(group)
        end
        group:wait()
      end
      round()
      collectgarbage "stop"
      local before = collectgarbage "count"
      round()
      local used = collectgarbage "count" - before
      collectgarbage "restart"
      return used
    end
    local as_statement = bytes_for(function(group)
      group:go(gmp.id)
    end)
    local as_value = bytes_for(function(group)
      return group:go(gmp.id)
    end)
    assert.is_true(as_statement < as_value / 2 or os.getenv "GMP_PORTABLE_VM" ~= nil)
  end)

  it("has wait raise the very value of the first error", function()
    local group, problem, has_begun = gmp.group(), {}, false
    group:go(error, problem)
    group:go(function()
      has_begun = true
    end)
    assert.equal(problem, select(2, pcall(group.wait, group)))
    assert.is_false(has_begun)
  end)

  it("gives on_error the very value, after the group's handle has been dropped", function()
    local problem, got = {}, gmp.chan(1)
    gmp
      .group({
        on_error = function(err)
          got:send(rawequal(err, problem))
        end,
      })
      :go(function()
        collectgarbage()
        error(problem)
      end)
    assert.is_true(got:recv())
  end)

  it("keeps to the limit and to the order", function()
    local group, order, running, most = gmp.group { limit = 2 }, {}, 0, 0
    for i = 1, 6 do
      group:go(function()
        order[#order + 1], running = i, running + 1
        most = math.max(most, running)
        gmp.yield()
        running = running - 1
      end)
    end
    group:wait()
    assert.same({ { 1, 2, 3, 4, 5, 6 }, 2 }, { order, most })
  end)
end)

describe("a group that crosses after its tasks have begun", function()
  local function start_blocked(group)
    local counts = { begun = 0, ended = 0 }
    local function block()
      local _ <close> = gmp.defer(function()
        counts.ended = counts.ended + 1
      end)
      counts.begun = counts.begun + 1
      gmp.sleep(60)
    end
    group:go(block)
    counts.task = group:go(block)
    repeat
      gmp.yield()
    until counts.begun == 2
    return counts
  end

  it("can be canceled from the other heap", function()
    local group = gmp.group()
    local counts = start_blocked(group)
    gmp.spawn(group.cancel, group)
    group:wait()
    assert.equal(2, counts.ended)
    assert.is_true(gmp.canceled(select(2, pcall(counts.task.wait, counts.task))))
  end)

  it("is canceled by the failure of a spawned task", function()
    local group = gmp.group()
    local counts = start_blocked(group)
    group:spawn(error, "failed", 0)
    assert.same({ false, "failed" }, { pcall(group.wait, group) })
    assert.equal(2, counts.ended)
  end)
end)
