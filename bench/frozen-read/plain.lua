dofile "bench/frozen-read/read.lua"(assert)
