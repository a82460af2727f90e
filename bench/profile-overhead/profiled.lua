local _ <close> = assert(require("gmp").profile "/dev/null")
assert(loadfile "bench/profile-overhead/plain.lua")()
