-- The examples that are C hosts. scripts/test-examples builds them, and runs this with busted.
local gmp = require "gmp"
local support = require "spec.support"
local utils = require "pl.utils"

describe("the SDL2 game", function()
  it("plays without a display: slow motion, a pause, a death and a new wall", function()
    local path = "build-examples/game.bmp"
    os.remove(path)
    local argv = { "build-examples/game", "examples/game/game.lua", "spec/examples/player.lua" }
    local options = { env = { SDL_VIDEODRIVER = "dummy", SCREENSHOT = path }, timeout = 38 }
    local output = support.succeeded(support.execute(argv, options))
    assert.matches("^%d%d+ kills, %d%d+ paths, ", output)
    local image = assert(utils.readfile(path, true))
    for name, color in pairs { creep = 0xef5350, tower = 0x4fc3f7, path = 0x34435e } do
      assert.truthy(image:find(string.pack("<I3", color):rep(4), 1, true), name)
    end
  end)
end)

describe("the libuv server", function()
  it("serves one client while another waits, and stops cleanly with both connected", function()
    local command =
      "exec timeout --foreground 30 build-examples/uv_server examples/libuv/server.lua 0 2>&1"
    local server = assert(io.popen("echo $$; " .. command))
    local pid, greeting = server:read("l", "l")
    local stop = gmp.once()
    local _ <close> = gmp.defer(stop.call, stop, os.execute, "kill " .. pid)
    local address = assert(greeting:match "^listening on (.+)", greeting)
    local slow <close> = assert(gmp.net.dial("tcp", address))
    local quick <close> = assert(gmp.net.dial("tcp", address))
    slow:write "1000000000000\n"
    quick:write "100\r\nten\n 10"
    assert.equal("25", quick:read "l")
    assert.equal("error: expected a whole number", quick:read "l")
    quick:write "00\n"
    assert.equal("168", quick:read "l")
    assert.equal("error: that takes too long", slow:read "l")

    stop:call(os.execute, "kill " .. pid)
    assert.equal("", server:read "a")
    assert.same({ true, "exit", 0 }, { server:close() })
    assert.same({ nil, "eof" }, { quick:read "l" })
  end)
end)
