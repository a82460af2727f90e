-- transfer_out_of_memory.lua STEP: fails each allocation in turn while "sending", "receiving",
-- "spawning", sending "modules" or "updating" a class.
-- luacheck: globals offset
local gmp = require "gmp"

local famine, parcel = require "famine", require "parcel"
local function new_message()
  local Class, inner, kept = {}, gmp.chan(2), { "kept" }
  Class.__index = Class
  Class.get = load "return function(self) return math.abs(self.n) + offset end"()
  inner:send(kept)
  inner:send(gmp.const { gmp.chan(), ("long"):rep(100) })
  return setmetatable({ inner, parcel.new(1), string.rep, n = -1 }, Class), kept
end
offset = 1
local function check(copy)
  assert(copy:get() == 2 and copy[1]:recv()[1] == "kept" and #copy[1]:recv()[2] == 400)
end
local function sweep(try)
  for n = 0, math.huge do
    local ok, message = try(n)
    if ok then
      return assert(n > 0)
    end
    assert(message:find "not enough memory" or message:find "stack overflow", message)
  end
end
local channel = gmp.offload(function(c)
  return c
end, gmp.chan(1))

local steps = {}

function steps.sending()
  sweep(function(n)
    local message, kept = new_message()
    local ok, why = famine.after(n, channel.send, channel, message)
    if ok then
      check(channel:recv())
    else
      assert(#channel == 0 and #message[1] == 2 and message[1]:recv() == kept)
      assert(parcel.payloads() == 0)
    end
    return ok, why
  end)
end

function steps.receiving()
  sweep(function(n)
    local spare = gmp.offload(function()
      local message, spare = new_message(), gmp.chan(1)
      channel:send(message)
      spare:send(message)
      return spare
    end)
    local ok, why = famine.after(n, channel.recv, channel)
    channel:recv(0)
    check(spare:recv())
    return ok, why
  end)
end

function steps.spawning()
  sweep(function(n)
    package.path = package.path .. ";"
    package.preload.fresh = load(("return %d"):format(n))
    local report = function()
      channel:send((require "fresh"))
    end
    local ok, why = famine.after(n, gmp.spawn, report)
    assert(not ok or channel:recv() == n)
    return ok, why
  end)
end

-- The function reaches a module and a class, both of which the sender has changed.
function steps.modules()
  local Class = { size = 0 }
  Class.__index = Class
  sweep(function(n)
    package.loaded["spec.support.shapes"] = nil
    return famine.after(n, function()
      local shapes = require "spec.support.shapes"
      Class.size, shapes.defaults.sides = n, 3
      channel:recv(0)
      channel:send(function()
        return shapes.square(Class.size):area() + shapes.defaults.sides
      end)
      assert(channel:recv()() == n * n + 3)
    end)
  end)
end

function steps.updating()
  local inbox = gmp.chan()
  gmp.spawn(function()
    local Class = { kept = { 1 } }
    Class.__index = Class
    for n in inbox:iter() do
      Class.size = n
      channel:send(setmetatable({ require("spec.support.shapes").defaults }, Class))
    end
  end)
  sweep(function(n)
    inbox:send(n)
    local ok, why = famine.after(n, channel.recv, channel)
    channel:recv(ok and 0 or why:find "lost" and 0 or nil)
    inbox:send(-n)
    local object = channel:recv()
    assert(object.size == -n and object.kept[1] == 1 and object[1].sides == 4)
    return ok, why
  end)
  inbox:close()
end

steps[...]()
