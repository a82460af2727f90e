-- The same server behind a route that has a parameter.
assert(loadfile "bench/http/gmp.lua") "router"
