-- What Go's own tests ask of its channels, scheduler, locks and timers. csrc-tests/go.c asks the
-- same of the C API.
local support = require "spec.support"

describe("Go's behaviour", function()
  for place, start in pairs { ["in one heap"] = "go", ["across heaps"] = "spawn" } do
    for _, procs in ipairs { 1, 2, 8 } do
      it(("holds %s at procs = %d"):format(place, procs), function()
        local argv = { support.lua, "spec/programs/go_behaviour.lua", start, procs }
        assert.matches("\nall hold\n$", support.succeeded(support.execute(argv)))
      end)
    end
  end
end)
