-- The same responder on libevent's poll method: drive.lua runs this file with that build.
dofile "bench/responder/gmp.lua"
