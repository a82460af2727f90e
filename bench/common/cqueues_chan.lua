-- cqueues has no channel. This is the least that serves: one slot, and a condition for each side.
local condition = require "cqueues.condition"

local Chan = {}
Chan.__index = Chan

function Chan:send(value)
  while self.value ~= nil do
    self.emptied:wait()
  end
  self.value = value
  self.filled:signal(1)
end

function Chan:recv()
  while self.value == nil do
    self.filled:wait()
  end
  local value = self.value
  self.value = nil
  self.emptied:signal(1)
  return value
end

return function()
  return setmetatable({ filled = condition.new(), emptied = condition.new() }, Chan)
end
