local gmp = require "gmp"
local helpers = require "spec.support.values"
local support = require "spec.support"

local echo, refuses = helpers.echo, helpers.refuses

local function passes_by_reference(channel)
  local value = {}
  while #channel > 0 do
    channel:recv()
  end
  channel:send(value)
  return rawequal(value, channel:recv())
end

describe("a channel that crosses", function()
  it("copies from then on, what it has buffered included", function()
    local channel, value = gmp.chan(4), { n = 1 }
    assert.is_true(passes_by_reference(channel))
    for _, item in ipairs { value, "text", 3, false } do
      channel:send(item)
    end
    echo(channel)
    value.n = 2
    assert.same(
      { { n = 1 }, "text", 3, false },
      gmp.offload(function()
        return { channel:recv(), channel:recv(), channel:recv(), (channel:recv()) }
      end)
    )
    assert.is_false(passes_by_reference(channel))
  end)

  it("takes along the channels that it holds, itself included", function()
    local outer, inner = gmp.chan(2), gmp.chan(1)
    inner:send { outer, "deep" }
    outer:send(gmp.const { inner })
    outer:send(outer)
    assert.is_true(gmp.offload(function()
      local message = outer:recv()[1]:recv()
      return message[1] == outer and message[2] == "deep" and outer:recv() == outer
    end))
  end)

  it("takes along a long chain of them, and frees one", function()
    support.check [[
      local function chain()
        local head = "end"
        for _ = 1, 50000 do
          local link = gmp.chan(1)
          link:send(head)
          head = link
        end
        return head
      end
      assert(gmp.offload(function(link)
        for _ = 1, 50000 do link = link:recv() end
        return link
      end, chain()) == "end")
      gmp.offload(function() end, chain())
      collectgarbage()
    ]]
  end)

  it("shares nothing if anything is refused", function()
    local first, second, kept = gmp.chan(2), gmp.chan(2), {}
    first:send(kept)
    first:send(second)
    second:send "fine"
    second:send { file = io.stdout }
    refuses("args[1].<queued value 2>.<queued value 2>.file", gmp.spawn, print, first)
    assert.equal(kept, first:recv())
    assert.is_true(passes_by_reference(first))
    assert.is_true(passes_by_reference(second))
    refuses("args[2]", gmp.spawn, print, gmp.const { first }, io.stdout)
    assert.is_true(passes_by_reference(first))
  end)

  it("has crossed once it is offered to another heap, even if none takes it", function()
    local channel, shared = gmp.chan(1), echo(gmp.chan())
    assert.is_false(shared:trysend(channel))
    assert.is_false(passes_by_reference(channel))
  end)

  it("copies the values of blocked senders, in order", function()
    local channel = gmp.chan()
    for i = 1, 3 do
      gmp.go(channel.send, channel, { i })
    end
    gmp.yield()
    assert.same(
      { { 1 }, { 2 }, { 3 } },
      gmp.offload(function()
        return { channel:recv(), channel:recv(), (channel:recv()) }
      end)
    )
  end)

  it("goes on serving a select that waits", function()
    local to, from, idle, results = gmp.chan(), gmp.chan(), gmp.chan(), gmp.chan(2)
    gmp.go(function()
      results:send { gmp.select { { idle, { "unsent" } }, { to, { "sent" } } } }
      results:send { gmp.select { idle, from } }
    end)
    gmp.yield()
    gmp.spawn(function()
      from:send(to:recv())
    end)
    assert.same({ 2 }, results:recv(10))
    assert.same({ 2, { "sent" } }, results:recv(10))
  end)

  it("still delivers what a receiver had been handed", function()
    local channel, value, results = gmp.chan(), {}, gmp.chan(1)
    gmp.go(function()
      results:send(channel:recv())
    end)
    gmp.yield()
    channel:send(value)
    gmp.spawn(function() end, channel)
    assert.same(value, results:recv(10))
  end)

  it("loses and repeats nothing while finalizers use it", function()
    support.program "promotion_finalizers"
  end)
end)

describe("a channel that an error reaches", function()
  local function fail_with(channel)
    error { code = 1, request = { reply = channel } }
  end

  it("passes references still, when the error stays in its heap", function()
    local function try_each_owner()
      local channel, group = gmp.chan(1), gmp.group()
      local task = gmp.task(fail_with, channel)
      group:go(fail_with, channel)
      for _, call in ipairs {
        { gmp.run, fail_with, channel },
        { task.wait, task },
        { group.wait, group },
      } do
        local _, err = pcall(table.unpack(call))
        if err.request.reply ~= channel then
          return false
        end
      end
      return passes_by_reference(channel)
    end
    assert.is_true(try_each_owner())
    assert.is_true(gmp.offload(try_each_owner))
  end)

  it("passes references still, when the error is reported", function()
    support.program "reported_channels"
  end)

  it("crosses with an error that goes to another heap", function()
    local channel, group, gate = gmp.chan(1), gmp.group(), gmp.chan()
    group:go(function()
      gate:recv()
      fail_with(channel)
    end)
    gmp.offload(function()
      gate:close()
      select(2, pcall(group.wait, group)).request.reply:send "answer"
    end)
    assert.equal("answer", channel:recv(0))

    local _, err = pcall(gmp.offload, function()
      local own = gmp.chan(1)
      own:send "kept"
      fail_with(own)
    end)
    assert.equal("kept", err.request.reply:recv(0))
  end)

  it("stays behind if its group crosses only after the error", function()
    local function wait_elsewhere(err)
      local group = gmp.group()
      group:go(error, err):done():recv()
      return gmp.offload(function()
        return (select(2, pcall(group.wait, group)))
      end)
    end
    local channel = gmp.chan(1)
    local err = { channel }
    assert.same({ code = 1 }, wait_elsewhere { code = 1 })
    assert.equal(tostring(err), wait_elsewhere(err))
    assert.is_true(passes_by_reference(channel))
  end)
end)
