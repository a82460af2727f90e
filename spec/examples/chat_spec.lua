local gmp = require "gmp"
local net = require "gmp.net"
local support = require "spec.support"

local it_with_signals = pcall(require, "gmp.signal") and it or pending

describe("the chat example #posix", function()
  local server, address, pid

  local function connect(name, room, options)
    local conn = assert(net.dial("tcp", address, options))
    conn:write("/name ", name, "\r\n/JOIN ", room, "\r\n")
    repeat
      local line = assert(conn:read())
    until line == ("* %s joined %s"):format(name, room)
    return conn
  end

  local function terminate()
    assert(os.execute("kill -TERM " .. pid))
    pid = nil
  end

  before_each(function()
    local command = "echo $$; exec timeout --foreground %d '%s' examples/chat.lua 127.0.0.1:0 2>&1"
    server = assert(io.popen(command:format(support.timeout, support.lua)))
    pid = server:read()
    address = assert(server:read():match "listening on (.*)")
  end)

  after_each(function()
    if pid then
      terminate()
    end
    assert.equal("drained\n", server:read "a")
    assert.is_true((server:close()))
  end)

  it_with_signals("keeps its rooms apart, and its clients' text harmless", function()
    local ann <close> = connect("ann", "tea")
    local bob <close> = connect("bob", "tea")
    local cat <close> = connect("cat", "coffee")
    assert.equal("* bob joined tea", ann:read())
    bob:write "hello\27[2J\n"
    assert.same({ "<bob> hello [2J", "<bob> hello [2J" }, { ann:read(), bob:read() })
    cat:write "anyone?\n"
    assert.equal("<cat> anyone?", cat:read())
    bob:write "/quit\n"
    assert.equal("* bob left", ann:read())
  end)

  it_with_signals("evicts a client that does not read", function()
    local _ <close> = connect("sloth", "tea", { receive_buffer = 4096 })
    local ann <close> = connect("ann", "tea")
    local _ <close> = gmp.task(function()
      for _ = 1, 10000 do
        ann:write(("x"):rep(4000), "\n")
      end
    end)
    repeat
      local line = assert(ann:read())
    until line == "* sloth left"
  end)

  it_with_signals("says goodbye on SIGTERM", function()
    local ann <close> = connect("ann", "tea")
    terminate()
    assert.equal("* the server is shutting down\n", ann:read "a")
  end)
end)
