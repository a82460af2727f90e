local support = require "spec.support"

describe("a large message under a step's budget", function()
  for _, case in ipairs {
    { "channels", "is spread over steps by a receive and by a select" },
    { "tasks", "is spread over steps by a wait for a task" },
    { "topics", "is spread over steps by a subscriber, and still decoded once" },
    { "polls", "lets no sibling run inside a call that cannot block" },
    { "cancel", "is not lost if its receiver is canceled part-way" },
    { "megabytes", "is whole when a worker frees it, even as the state closes" },
    { "close", "is freed if the state closes part-way" },
  } do
    it(case[2], function()
      support.program("paced_decode", { args = { case[1] } })
    end)
  end
end)
