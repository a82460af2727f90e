-- Copies a file, or its input, to its output, byte for byte and as the bytes come.
local fs = require("gmp").fs

local input = arg[1] and assert(fs.open(arg[1])) or fs.stdin
for byte in input:lines(1) do
  assert(fs.stdout:write(byte))
end
