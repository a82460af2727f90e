dofile "bench/frozen-read/read.lua"(require("gmp").freeze)
