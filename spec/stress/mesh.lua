-- A scene: messages pass through layers of channels, with many senders and receivers at each.
-- Every message must come out exactly once, and each sender's must cross each channel in order.
local gmp = require "gmp"
local manners = require "spec.stress.manners"

local mesh = {}

-- A stamp is one integer: the sender, its count of messages so far, and the message's own number.
local function stamp_of(sender, count, number)
  return sender << 40 | count << 20 | number
end

local wrappers = {
  function(stamp)
    return stamp
  end,
  tostring,
  function(stamp)
    return { stamp = stamp }
  end,
  function(stamp)
    return function()
      return stamp
    end
  end,
  function(stamp)
    local envelope = gmp.chan(1)
    envelope:send { stamp = stamp }
    return envelope
  end,
}

local function unwrap(message)
  if type(message) == "userdata" then
    message = message:recv(0)
  end
  if type(message) == "function" then
    return message()
  end
  return type(message) == "table" and message.stamp or math.tointeger(tonumber(message))
end

function mesh.send(channel, message, timeout)
  if timeout then
    return channel:trysend(message, timeout)
  end
  channel:send(message)
  return true
end

function mesh.receive(channel, timeout)
  local message, why = channel:recv(timeout)
  return why ~= "timeout" and 1, message
end

function mesh.select(cases)
  return gmp.select(cases)
end

local function some_timeout(dice)
  return dice:roll(3) == 1 and dice:pick { 0, dice:moment() } or nil
end

local function send(dice, outputs, message)
  local cases = { timeout = some_timeout(dice) }
  if dice:roll(2) == 1 then
    return manners.persist(dice, mesh.send, dice:pick(outputs), message, cases.timeout)
  end
  for i = 1, dice:roll(4) do
    cases[i] = { dice:pick(outputs), message }
  end
  return manners.persist(dice, mesh.select, cases)
end

local function new_sender(dice, name, outputs)
  local count = 0
  return function(number)
    count = count + 1
    local message = dice:pick(wrappers)(stamp_of(name, count, number))
    repeat
      manners.pause(dice)
    until send(dice, outputs, message)
  end
end

-- Returns a position in `inputs` and its message, which is nil if it is closed; or false.
local function receive(dice, inputs)
  if #inputs == 1 and dice:roll(3) > 1 then
    return manners.persist(dice, mesh.receive, inputs[1], some_timeout(dice))
  end
  local cases = table.move(inputs, 1, #inputs, 1, { timeout = some_timeout(dice) })
  cases[#cases + 1] = dice:roll(4) == 1 and gmp.after(dice:moment())
  local index, message = manners.persist(dice, mesh.select, cases)
  return index and index <= #inputs and index, message
end

local function drain(dice, given, deliver)
  local inputs, latest = table.move(given, 1, #given, 1, {}), {}
  for _, channel in ipairs(inputs) do
    latest[channel] = {}
  end
  while #inputs > 0 do
    manners.pause(dice)
    local index, message = receive(dice, inputs)
    if index and message == nil then
      table.remove(inputs, index)
    elseif index then
      local stamp, counts = unwrap(message), latest[inputs[index]]
      local sender, count = stamp >> 40, stamp >> 20 & 0xFFFFF
      assert(count > (counts[sender] or 0), "a message came twice, or out of order")
      counts[sender] = count
      deliver(stamp & 0xFFFFF)
    end
  end
end

local function leave(layer)
  if layer.senders:add(-1) == 0 then
    for _, channel in ipairs(layer) do
      channel:close()
    end
  end
end

function mesh.source(dice, name, layer, first, last)
  local pass_on = new_sender(dice, name, layer)
  for number = first, last do
    pass_on(number)
  end
  leave(layer)
end

function mesh.relay(dice, name, inputs, layer)
  drain(dice, inputs, new_sender(dice, name, layer))
  leave(layer)
end

function mesh.sink(dice, inputs, arrivals)
  drain(dice, inputs, function(number)
    arrivals:send(number)
  end)
end

local function new_layer(dice, senders)
  local layer = { senders = gmp.atomic(senders) }
  for i = 1, dice:roll(3) do
    layer[i] = gmp.chan(dice:pick { 0, 0, 1, 2, 7 })
  end
  return layer
end

-- The first receiver listens to every channel, so none is left without one.
local function inputs_for(dice, layer, receiver)
  return (receiver == 1 or dice:roll(2) == 1) and layer or { dice:pick(layer) }
end

function mesh.play(dice, pool)
  local start, wait = manners.cast(dice, pool)
  local sources, each = dice:roll(4), dice:roll(20)
  local layer, arrivals = new_layer(dice, sources), gmp.chan(2 * sources * each)
  for name = 1, sources do
    start(mesh.source, name, layer, (name - 1) * each + 1, name * each)
  end
  for _ = 2, dice:roll(3) do
    local relays = dice:roll(3)
    local following = new_layer(dice, relays)
    for name = 1, relays do
      start(mesh.relay, name, inputs_for(dice, layer, name), following)
    end
    layer = following
  end
  for receiver = 1, dice:roll(3) do
    start(mesh.sink, inputs_for(dice, layer, receiver), arrivals)
  end
  wait()
  assert(#arrivals >= sources * each, "a message was lost")
  local seen = {}
  while #arrivals > 0 do
    local number = arrivals:recv()
    assert(not seen[number], "a message arrived twice")
    seen[number] = true
  end
end

return mesh
