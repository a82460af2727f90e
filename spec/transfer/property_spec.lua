local support = require "spec.support"

describe("a call in another heap", function()
  it("gives what it gives in the sender, and is refused only for a change that it reads", function()
    local timeout = support.timeout + tonumber(os.getenv "GMP_ROUNDS" or 0)
    local summary = support.program("rule_one", { args = { "1" }, timeout = timeout })
    assert.is_true(tonumber(summary:match "(%d+) answers required") > 0)
  end)
end)
