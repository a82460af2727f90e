-- The examples that are C hosts. scripts/test-examples builds them, and runs this with busted.
local gmp = require "gmp"
local support = require "spec.support"
local utils = require "pl.utils"

describe("the SDL2 game", function()
  local screenshot = "build-examples/game.bmp"

  local function run(procs, script, ...)
    local env = { SDL_VIDEODRIVER = "dummy", SCREENSHOT = screenshot, GMPMAXPROCS = procs }
    return support.execute({ "build-examples/game", script, ... }, { env = env })
  end

  local function play(...)
    return support.succeeded(run(2, "spec/examples/player.lua", "--speed", 16, ...))
  end

  local function replay(procs, speed, path)
    return run(procs, "examples/game/game.lua", "--speed", speed, "--replay", path)
  end

  it("turns off a mod that loops, and plays on", function()
    local mod <close> = support.temporary [[
      assert(not io and not engine)
      function next_wave() while true do end end]]
    assert.matches("^the mod is off: cpu\n%d+ points", play("--mod", mod.path))
  end)

  it("plays a pause, a death and a new wall, and replays them to the same score", function()
    local recording <close> = support.temporary()
    os.remove(screenshot)
    local result = play("--record", recording.path)
    assert.matches("^%d%d%d+ points after %d+ ticks\n$", result)
    local image = assert(utils.readfile(screenshot, true))
    local colors = { creep = 0xef5350, tower = 0x4fc3f7, path = 0x34435e, menu = 0xfff176 }
    for name, color in pairs(colors) do
      assert.truthy(image:find(string.pack("<I3", color):rep(4), 1, true), name)
    end

    local inputs = assert(utils.readfile(recording.path))
    for procs, speed in pairs { [1] = 24, [4] = 1000 } do
      local replayed = replay(procs, speed, recording.path)
      assert.equal(result, replayed.stdout, inputs)
      support.succeeded(replayed)
    end

    local altered <close> = support.temporary((inputs:gsub("(wave %d+) %d+", "%1 100")))
    local replayed = replay(2, 1000, altered.path)
    assert.matches("the recorded game scored " .. result:match "%d+", replayed.stderr)
  end)

  it("answers with a plain wave, whatever is wrong with the mod", function()
    local problems = {
      ["gmp.sleep(math.huge)"] = "timeout",
      ["return ('x'):rep(1 << 30)"] = "memory",
      ["return 1e9, 1"] = "next_wave must return two whole numbers",
      ["error {}"] = "it raised a table",
      ["os.exit()"] = "global 'os'",
      ["("] = "unexpected symbol",
    }
    for body, problem in pairs(problems) do
      local mod <close> = support.temporary(("function next_wave() %s end"):format(body))
      local output = support.check(([[
        gmp.test(function()
          local battle, inputs = { wave_requests = gmp.chan() }, gmp.chan()
          local function give(input) inputs:send(table.concat(input, " ")) end
          local _ <close> = gmp.task(dofile "examples/game/mod.lua", %q, battle, give)
          for number = 1, 2 do
            battle.wave_requests:send(number)
            assert(inputs:recv() == "wave 10 6")
          end
        end)]]):format(mod.path))
      assert.matches("^the mod is off: .*" .. problem, output)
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
