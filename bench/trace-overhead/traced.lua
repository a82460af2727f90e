-- The responder, writing a timeline to a real file. The file is unlinked, as the driver kills us.
local path = os.tmpname()
assert(require("gmp").trace(path))
os.remove(path)
assert(loadfile "bench/responder/gmp.lua")()
