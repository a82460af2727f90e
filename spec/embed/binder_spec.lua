-- What a C++ host needs, through spec/modules/binder.c.
local support = require "spec.support"

--- Checks a body in the main goroutine, in a sibling with no stack to spare, and in another heap.
local function everywhere(body)
  local output = support.check([[
    local binder = require "binder"
    local function gives(expected, ...)
      local got = table.pack(...)
      for i = 1, got.n do got[i] = gmp.canceled(got[i]) and "<canceled>" or tostring(got[i]) end
      assert(table.concat(got, ", "):find(expected), table.concat(got, ", "))
    end
    local function body() ]] .. body .. [[ end
    body()
    gmp.offload(body)
    for _ = 1, 20 do gmp.go(gmp.sleep, math.huge) end
    gmp.yield()
    gmp.run(body)]])
  assert.equal("", output)
end

describe("a cancellation", function()
  it("passes through a binding layer as text, and no other error passes for it", function()
    assert.equal("", support.program "through_a_binder")
  end)

  it("does so in a world too, from either clock and from closing it", function()
    everywhere [[
      local world, ended = gmp.world(), 0
      local function forever() gmp.sleep(math.huge) end
      for _, way in ipairs { "call", "call_with_traceback", "call_on_new_thread" } do
        world:go(function()
          gives("^false, timeout$", gmp.timeout(1, binder[way], forever))
          gives("^false, timeout$", gmp.real.timeout("1ms", binder[way], forever))
          gives("^true, canceled, <canceled>$", gmp.timeout(1, binder.ticket, math.huge))
          local _ <close> = gmp.defer(function() ended = ended + 1 end)
          ended = ended + 10
          binder[way](forever)
        end)
      end
      while ended < 30 do
        world:advance(1)
        world:step(math.huge)
        gmp.yield()
      end
      world:close()
      assert(ended == 33)]]
  end)

  it("stays an object under Lua's and gmp's own functions", function()
    everywhere [[
      local function wrap() error("undo: " .. select(2, pcall(gmp.sleep, math.huge)), 0) end
      gives("^false, undo: canceled$", pcall(gmp.timeout, "1ms", wrap))
      gives("^false, undo: canceled$", pcall(gmp.timeout, "1ms", table.sort, { 1, 2 }, wrap))
      gives("^false, undo: canceled$", pcall(gmp.real.timeout, "1ms", table.sort, { 1, 2 }, wrap))
      local once = gmp.once()
      gives("^false, undo: canceled$", pcall(gmp.timeout, "1ms", once.call, once, wrap))
      local task = gmp.task(string.gsub, "x", ".", wrap)
      gmp.yield()
      task:cancel()
      gives("^false, undo: canceled$", pcall(task.wait, task))]]
  end)
end)

describe("a wait that returns a status", function()
  it("gives a ticket's answer, failure, timeout or cancellation", function()
    everywhere [[
      gives("^ok, 7$", binder.ticket(1, 7))
      gives("^ok, nil, no image$", binder.ticket(1, "no image"))
      gives("^timeout, nil, timeout$", binder.ticket "1ms")
      gives("^true, canceled, <canceled>$", gmp.timeout("1ms", binder.ticket, math.huge))
      gives("^true, canceled, <canceled>$", gmp.timeout(0, binder.ticket, 1, 7))]]
  end)

  it("gives a job's result, error or cancellation", function()
    everywhere [[
      gives("^ok, %-7$", binder.job(7))
      gives("^a Lua error was raised, zero$", binder.job(0))
      gives("^true, canceled, <canceled>$", gmp.timeout(0, binder.job, 7))]]
  end)

  it("gives the status of a call of gmprt.h, or of a descriptor", function()
    everywhere [[
      local ch = gmp.chan()
      gives("^true, canceled, <canceled>$", gmp.timeout("1ms", binder.recv, ch))
      gmp.go(function() ch:send "hello" ch:close() end)
      gives("^ok, hello$", binder.recv(ch))
      gives("^closed$", binder.recv(ch))
      local listener <close> = assert(gmp.net.listen("tcp", "127.0.0.1:0"))
      gives("^timeout$", binder.readable(listener:fd(), "1ms"))
      gives("^true, canceled, <canceled>$", gmp.timeout("1ms", binder.readable, listener:fd(), 99))
      local conn <close> = assert(gmp.net.dial("tcp", listener:addr()))
      gives("^ok$", binder.readable(listener:fd(), math.huge))]]
  end)

  it("hands over a deadlock's report", function()
    support.check [[
      local status, err = require("binder").recv(gmp.chan())
      assert(status == "a Lua error was raised" and err:find "deadlock", err)]]
  end)
end)

describe("gmprt_parallel_for", function()
  it("runs from a C function, with no sibling in between and despite a cancellation", function()
    everywhere [[
      gmp.config { procs = 4 }
      local has_run = false
      gmp.go(function() has_run = true end)
      gives("^true, 4999950000$", gmp.timeout(0, binder.sum_below, 100000))
      assert(not has_run)
      setmetatable({}, { __gc = function() has_run = binder.sum_below(100000) end })
      collectgarbage()
      assert(has_run == 4999950000)]]
  end)
end)
