-- Each entity sleeps for a frame's time, so it goes through the world's timers.
assert(loadfile "bench/wake-entities/gmp.lua") "sleep"
