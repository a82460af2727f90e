return {
  title = "a call in CPU-bound recursion, with and without the profiler",
  unit = "ns",
  targets = { { "profiled.lua", "plain.lua", 0.97 } },
}
