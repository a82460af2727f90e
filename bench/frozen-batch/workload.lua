return {
  title = "2M orders joined with 1M records, frozen on a pool of 2 or plain in a loop, once loaded",
  unit = "ms",
  targets = { { "gmp.lua", "plain.lua", 1.7 }, { "gmp-shards.lua", "plain.lua", 1.7 } },
}
