return {
  title = "get on a store of 10,000 keys from two heaps on 2 cores, beside one heap",
  unit = "ns",
  targets = { { "two.lua", "one.lua", 1.8 }, { "two-lru.lua", "one-lru.lua", 1.8 } },
}
