-- Loaded once by busted: seeds math.random before each spec, and tells the watchdog which spec is
-- running, so that one that hangs or crashes the process is named.
local busted = require "busted"
local support = require "spec.support"

local SECONDS = 2 * support.timeout

local function start_watchdog()
  if support.windows then
    return function(name)
      require("launch").watch(name, SECONDS)
    end
  end
  local pipe = assert(io.popen("exec bash spec/support/watchdog.sh " .. SECONDS, "w"))
  return function(name)
    pipe:write(name, "\n"):flush()
  end
end

local tell_watchdog = start_watchdog()

---@param element table
---@return string
local function full_name(element)
  local name = element.name or element.descriptor
  local parent = busted.parent(element)
  return parent and parent.name and full_name(parent) .. " " .. name or name
end

local function announce(element)
  tell_watchdog((full_name(element):gsub("\n", " ")))
  math.randomseed(support.seed)
  return nil, true
end

busted.subscribe({ "file", "start" }, announce)
busted.subscribe({ "test", "start" }, announce)
busted.subscribe({ "exit" }, function()
  tell_watchdog "finished"
  return nil, true
end)

print(("GMP_SEED=%d"):format(support.seed))
