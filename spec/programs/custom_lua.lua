-- custom_lua.lua: uses each thing that bindings/vm/ does. scripts/test-custom-lua runs it.
local gmp = require "gmp"

local function spin()
  while true do
  end
end

local plain, buffered = gmp.chan(), gmp.chan(4)
local values = { 7, 0.5, true, "text", { "table" } }
for _, channel in ipairs { plain, buffered } do
  gmp.go(function()
    for _, value in ipairs(values) do
      channel:send(value)
    end
  end)
  for _, value in ipairs(values) do
    assert(select(2, gmp.select { gmp.chan(), channel }) == value)
  end
end

local copy = gmp.offload(function(list)
  return list, plain
end, { 1, 2, 3, name = "list" })
assert(#copy == 3 and copy[3] == 3 and copy.name == "list")

assert(gmp.timeout(0.001, spin) == false)
gmp.go(spin) -- It is private, so it gives way.
gmp.sleep(0.001)
assert(gmp.dump():find "custom_lua.lua")

local _, traceback = xpcall(gmp.timeout, debug.traceback, 60, function()
  error "failed"
end)
assert(traceback:find "failed.*in %a+ 'error'", traceback)

local refusal
setmetatable({}, {
  __gc = function()
    refusal = select(2, pcall(gmp.sleep, 1))
  end,
})
collectgarbage()
assert(refusal:find "finalizer", refusal)
print "passed"
