-- Serves a pipeline with every allocation from the Nth on failing, for every N. Afterwards the same
-- server must answer as ever, and leave no goroutine behind.
local famine = require "famine"
local gmp = require "gmp"
local samples = require "spec.support.http_samples"
local splits = require "spec.support.http_splits"

gmp.config { on_error = function() end }

local text = samples[1][1] .. samples[3][1] .. samples[9][1] .. samples[11][1] .. "nonsense"
local reads = { text:sub(1, 20), text:sub(21, -30), text:sub(-29) }
local expected = splits.transcript(reads)
local allowed = 0
repeat
  local ok, result = famine.after(allowed, splits.transcript, reads)
  assert(splits.transcript(reads) == expected, allowed)
  allowed = allowed + 1
until ok and result == expected
assert(allowed > 100)
collectgarbage()
gmp.timeout("30s", function()
  while gmp.stats().goroutines > 2 do -- One calls on_error.
    gmp.sleep(0.001)
  end
end)
assert(not gmp.dump():find "session%.lua", gmp.dump())
