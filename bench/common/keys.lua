-- The keys of the store workloads, and the order in which they are used. LuaJIT runs this too.
local keys = { COUNT = 10000 }

--- The keys in the order in which they are stored, and in the scattered one in which they are read.
---@return string[] stored
---@return string[] scattered
function keys.make()
  local stored, scattered = {}, {}
  for i = 1, keys.COUNT do
    stored[i] = "user:" .. i
  end
  for i = 1, keys.COUNT do
    scattered[i] = stored[i * 7919 % keys.COUNT + 1]
  end
  return stored, scattered
end

--- Gives every key the value 1, and returns the store.
function keys.fill(store)
  for _, key in ipairs((keys.make())) do
    store:set(key, 1)
  end
  return store
end

--- Reads `count` values of a store that has been filled. `count` is a multiple of the keys'.
function keys.get(store, count)
  local _, scattered = keys.make()
  local sum = 0
  for _ = 1, count / #scattered do
    for i = 1, #scattered do
      sum = sum + store:get(scattered[i])
    end
  end
  assert(sum == count)
end

--- The same, adding 1 to each.
function keys.incr(store, count)
  local _, scattered = keys.make()
  for _ = 1, count / #scattered do
    for i = 1, #scattered do
      store:incr(scattered[i], 1)
    end
  end
  assert(store:get(scattered[1]) == 1 + count / #scattered)
end

return keys
