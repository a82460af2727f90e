-- Several heaps use one store and one small cache at once, and check all that they read.
local gmp = require "gmp"

local HEAPS, ROUNDS = 4, 1500
gmp.config { procs = HEAPS }

local store, cache = gmp.store(), gmp.store { max_bytes = 8000 }
local winners, group = gmp.atomic(), gmp.group()

local function value_for(key)
  local text = string.char(65 + key % 26):rep(key * 7)
  return key % 3 == 0 and { text, cache } or text
end

local function is_value_for(key, value)
  local expected = value_for(key)
  return key % 3 == 0 and value[1] == expected[1] or value == expected
end

local function increment(count)
  if math.random(8) == 1 then
    gmp.yield()
  end
  return (count or 0) + 1
end

local function race(seed)
  math.randomseed(seed)
  for round = 1, ROUNDS do
    store:incr "total"
    store:incr("halves", 0.5)
    store:update("total", increment)
    winners:add(store:add(round, true) and 1 or 0)
    local key = math.random(60)
    local value = cache:get(key)
    assert(value == nil or is_value_for(key, value))
    assert(is_value_for(key, cache:fetch(key, value_for, key % 2 == 0 and 1e-4 or nil)))
    cache:set(math.random(60), nil)
    if round % 100 == 0 then
      assert(#cache:keys() <= 60 and cache:bytes() <= 8000)
      gmp.timeout(1e-5, store.update, store, "total", function()
        gmp.sleep "1h"
      end)
      cache:clear()
      collectgarbage()
    end
  end
end

for _ = 1, HEAPS do
  group:spawn(race, math.random(1 << 30))
end
group:wait()
assert(store:get "total" == 2 * HEAPS * ROUNDS and store:get "halves" == HEAPS * ROUNDS / 2)
assert(winners:load() == ROUNDS and #store == ROUNDS + 2)

-- Readers that collide only mark what they read. Eviction must still spare it.
local full = gmp.store { max_bytes = 100 * 1000 }
local text = ("x"):rep(800)
repeat
  local count = #full
  full:set(count + 1, text)
until #full == count
local keys = full:keys()
local unread = table.remove(keys, #keys // 2)
gmp.const(keys)
for _ = 1, HEAPS do
  group:spawn(function()
    for i = 1, 10 * ROUNDS do
      assert(full:get(keys[i % #keys + 1]))
    end
  end)
end
group:wait()
full:set(0, text)
assert(full:get(unread) == nil and #full == #keys + 1)
