return {
  title = "get and incr on a store of 10,000 keys, beside a shared dictionary of nginx with LuaJIT",
  unit = "ns",
  targets = {
    { "gmp-get.lua", "nginx-get.lua", 2 },
    { "gmp-incr.lua", "nginx-incr.lua", 2 },
    { "gmp-get-lru.lua", "nginx-get.lua", 2 },
    { "gmp-incr-lru.lua", "nginx-incr.lua", 2 },
  },
}
