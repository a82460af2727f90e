-- Generated programs. The stress build also disturbs their schedules; scripts/stress runs more.
local support = require "spec.support"

local PROCESSES, PROGRAMS = 8, 6

describe("a generated program", function()
  for process = 1, PROCESSES do
    local first = support.seed + process * PROGRAMS
    local options = { env = { GMP_STRESS_SEED = first, GMP_SEED = first, GMP_PROGRAMS = 3 } }

    it(("keeps every promise, and ends: seeds from %d"):format(first), function()
      local command = { support.lua, "spec/stress/schedules.lua", first, first + PROGRAMS - 1 }
      assert.matches("closing\n$", support.succeeded(support.execute(command, options)))
    end)

    it(("in C does so too: seeds from %d"):format(first), function()
      local result = support.execute({ support.build .. "/tests/schedules" }, options)
      assert.equal(0, result.status, support.describe(result))
    end)
  end
end)
