-- A large message arrives over several steps, whole, by every call that may block, and by no other.
local gmp = require "gmp"

local COUNT, BUDGET = 2000, 1e-9

local function records()
  local list = {}
  for i = 1, COUNT do
    list[i] = { id = i, list = list }
  end
  return list
end

local function numbers()
  local list = {}
  for i = 1, COUNT do
    list[i], list["key " .. i] = i, i
  end
  return list
end

local function check(list)
  assert(#list == COUNT)
  for i, item in ipairs(list) do
    assert(item == i and list["key " .. i] == i or item.id == i and item.list == list)
  end
end

local function holding(make)
  local ch = gmp.chan(1)
  gmp.offload(function()
    ch:send(make())
  end)
  return ch
end

-- Returns the number of steps that `receive` took.
local function steps_for(receive)
  local steps, began, ended = 0, nil, nil
  gmp.go(function()
    began = steps
    check(receive())
    ended = steps
  end)
  while not ended do
    steps = steps + 1
    gmp.step(BUDGET)
  end
  return ended - began + 1
end

local cases = {}

function cases.channels()
  for _, make in ipairs { records, numbers } do
    local ch = holding(make)
    assert(steps_for(function()
      return ch:recv()
    end) > 10)
    ch = holding(make)
    assert(steps_for(function()
      return select(2, gmp.select { ch })
    end) > 10)
  end
end

function cases.tasks()
  local pool <close> = gmp.pool()
  local task = pool:go(records)
  pool:wait()
  assert(steps_for(function()
    return task:wait()
  end) > 10)
end

function cases.topics()
  local topic = gmp.topic()
  local first, second = topic:subscribe(), topic:subscribe()
  gmp.offload(function()
    topic:publish(records())
  end)
  local list
  assert(steps_for(function()
    list = first:recv()
    return list
  end) > 10)
  assert(second:recv() == list)
end

-- The goroutine holds no loop of its own before the check, so only the decoding could pause it.
function cases.polls()
  local store = gmp.store()
  store:set("list", records())
  local one, other = holding(records), holding(records)
  local steps, lists = 0, nil
  gmp.go(function()
    local began = steps
    lists = { one:recv(0), store:get "list", select(2, gmp.select { other, default = true }) }
    assert(steps == began)
  end)
  while not lists do
    steps = steps + 1
    gmp.step(BUDGET)
  end
  for i = 1, 3 do
    check(lists[i])
  end
end

function cases.cancel()
  local ch, list = holding(records), nil
  local task = gmp.task(function()
    list = ch:recv()
  end)
  while #ch > 0 do
    gmp.step(BUDGET)
  end
  assert(not list)
  task:cancel()
  pcall(task.wait, task)
  check(list)
end

function cases.megabytes()
  local text = ("x"):rep(4 << 20)
  for _ = 1, 20 do
    local ch, message = gmp.chan(1), nil
    gmp.offload(function()
      ch:send { text = text, channel = ch }
    end)
    gmp.go(function()
      message = ch:recv()
    end)
    while not message do
      gmp.step(1)
    end
    assert(message.text == text and message.channel == ch)
  end
  os.exit(true, true)
end

function cases.close()
  local ch = holding(records)
  gmp.go(ch.recv, ch)
  while #ch > 0 do
    gmp.step(BUDGET)
  end
  os.exit(true, true)
end

cases[...]()
