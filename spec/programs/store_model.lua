-- Makes random calls on a store and on a plain list in order of use, and compares the two.
local gmp = require "gmp"

local probe = gmp.store()
probe:set(0, "")
local OVERHEAD = probe:bytes() - 8

local function compare(max_bytes, key_count, rounds)
  local store, order, bytes = gmp.store { max_bytes = max_bytes }, {}, 0

  local function remove(key)
    for i, entry in ipairs(order) do
      if entry.key == key then
        bytes = bytes - entry.size
        return table.remove(order, i)
      end
    end
  end

  local function put(key, value, expires)
    local size = OVERHEAD + (math.type(key) and 8 or #key) + (math.type(value) and 0 or #value)
    remove(key)
    while bytes + size > max_bytes do
      remove(order[1].key)
    end
    order[#order + 1], bytes =
      { key = key, value = value, expires = expires, size = size }, bytes + size
  end

  local function use(key)
    local entry = remove(key)
    if entry then
      put(key, entry.value, entry.expires)
    end
    return entry
  end

  local function pass_time()
    gmp.sleep(1)
    for i = #order, 1, -1 do
      if order[i].expires <= gmp.now() then
        remove(order[i].key)
      end
    end
  end

  for round = 1, rounds do
    local number, choice, ttl = math.random(key_count), math.random(20), math.random(60)
    local key = number % 2 == 0 and number or ("k"):rep(number % 41) .. number
    local is_draining = round // (rounds // 4) % 2 == 1
    ttl = ttl > 30 and math.huge or ttl
    if choice == 1 then
      pass_time()
    elseif choice <= 7 then
      assert(store:get(key) == (use(key) or {}).value)
    elseif choice == 8 or is_draining then
      store:set(key, nil)
      remove(key)
    elseif math.type(key) then
      local old = use(key) or { value = 0, expires = gmp.now() + ttl }
      put(key, old.value + choice, old.expires)
      assert(store:incr(key, choice, ttl) == old.value + choice)
    else
      local value = ("v"):rep(math.random(0, 400))
      store:set(key, value, ttl)
      put(key, value, gmp.now() + ttl)
    end
    if round % 50 == 0 then
      local keys = store:keys()
      assert(#store == #order and #keys == #order and store:bytes() == bytes)
      for i, entry in ipairs(order) do
        assert(keys[i] == entry.key and store:ttl(entry.key) == entry.expires - gmp.now())
      end
    end
  end
end

gmp.test(function()
  compare(3000, 20, 2000)
end)
gmp.test(function()
  compare(30000, 200, 4000)
end)

-- With no limit, nothing is evicted as the table grows, and nothing is lost as it shrinks.
local store, count = gmp.store(), 20000
for i = 1, count do
  store:set(i, i)
end
for i = 1, count do
  assert(#store == count - i + 1 and store:get(i) == i)
  store:set(i, nil)
end
