-- Loaded once by busted: seeds math.random before each spec, and tells the watchdog which spec is
-- running, so that one that hangs or crashes the process is named.
local busted = require "busted"
local support = require "spec.support"

local watchdog = assert(io.popen("exec bash spec/support/watchdog.sh " .. 2 * support.timeout, "w"))
watchdog:setvbuf "line"

---@param element table
---@return string
local function full_name(element)
  local name = element.name or element.descriptor
  local parent = busted.parent(element)
  return parent and parent.name and full_name(parent) .. " " .. name or name
end

local function announce(element)
  watchdog:write((full_name(element):gsub("\n", " ")), "\n")
  math.randomseed(support.seed)
  return nil, true
end

busted.subscribe({ "file", "start" }, announce)
busted.subscribe({ "test", "start" }, announce)
busted.subscribe({ "exit" }, function()
  watchdog:write "finished\n"
  return nil, true
end)

print(("GMP_SEED=%d"):format(support.seed))
