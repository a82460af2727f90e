-- transfer_out_of_memory.lua STEP: fails each allocation in turn while "sending", "receiving" or
-- "spawning".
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

steps[...]()
