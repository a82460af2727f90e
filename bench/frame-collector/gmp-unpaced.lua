-- The collector is left to itself.
assert(loadfile "bench/frame-collector/gmp.lua") "unpaced"
