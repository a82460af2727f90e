local gmp = require "gmp"
local net = require "gmp.net"
local support = require "spec.support"
local websocket = require "gmp.websocket"

local it_with_signals = pcall(require, "gmp.signal") and it or pending

describe("the chat example", function()
  local server, address, page, pid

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
    local command = "echo $$; exec timeout --foreground %d '%s' examples/chat.lua %s %s 2>&1"
    local free = "127.0.0.1:0"
    server = assert(io.popen(command:format(support.timeout, support.lua, free, free)))
    pid = server:read()
    address = assert(server:read():match "listening on (.*)")
    page = assert(server:read():match "http://%S+")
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

  it_with_signals("has the same rooms for its page, which is sent only UTF-8", function()
    assert.matches("new WebSocket", assert(require("gmp.http").request(page)).body)
    local ann <close> = connect("ann", "tea")
    local bob <close> = assert(websocket.dial(page .. "chat"))
    assert(bob:send "/name bob" and bob:send "/join tea" and bob:send "two\nlines")
    assert.same({ "* bob joined tea", "<bob> two lines" }, { ann:read(), ann:read() })
    ann:write "caf\xE9\n"
    repeat
      local line = assert(bob:recv())
    until line == "<ann> caf?"
    terminate()
    local line = bob:recv()
    assert.equal("* the server is shutting down", line == "* ann left" and bob:recv() or line)
    assert.same({ nil, "closed", 1001 }, { bob:recv() })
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
