local support = require "spec.support"

describe("a canceled net.serve", function()
  it("closes the connection of a handler that is stuck in a foreign call", function()
    support.check [[
      local listener = assert(gmp.net.listen("tcp", "127.0.0.1:0"))
      local server = gmp.task(gmp.net.serve, listener, function(conn)
        local block = require("probe").block
        conn:write "started\n"
        block(600)
      end, { pool = gmp.pool { size = 1 } })
      local conn = assert(gmp.net.dial("tcp", listener:addr()))
      assert(conn:read() == "started")
      server:close()
      assert(select(2, conn:read()) == "eof")
      os.exit(0)
    ]]
  end)
end)
