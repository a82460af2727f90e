-- What the specs of tasks and locks share.
local assert = require "luassert"
local gmp = require "gmp"

local tasks_support = {}

--- Starts a task and lets it run until it blocks.
function tasks_support.begin(fn, ...)
  local started = false
  local task = gmp.task(function(...)
    started = true
    return fn(...)
  end, ...)
  repeat
    gmp.yield()
  until started
  return task
end

function tasks_support.is_running(task)
  return select(2, task:done():recv(0)) == "timeout"
end

function tasks_support.assert_canceled(task)
  local ok, err = pcall(task.wait, task)
  assert.is_false(ok)
  assert.is_true(gmp.canceled(err))
end

function tasks_support.assert_raises(text, fn, ...)
  local ok, err = pcall(fn, ...)
  assert.is_false(ok)
  assert.matches(text, tostring(err), 1, true)
end

return tasks_support
