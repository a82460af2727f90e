-- The responder under the profiler, which writes nothing until it ends.
assert(require("gmp").profile "/dev/null")
assert(loadfile "bench/responder/gmp.lua")()
