-- The same responder on all cores.
assert(loadfile "bench/responder/gmp.lua") "pool"
