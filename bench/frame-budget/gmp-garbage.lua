-- Each move makes a table, so steps include the pauses of Lua's own collector.
assert(loadfile "bench/frame-budget/gmp.lua") "garbage"
