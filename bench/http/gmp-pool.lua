-- The same server on all cores.
assert(loadfile "bench/http/gmp.lua") "pool"
