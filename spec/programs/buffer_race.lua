-- One heap rewrites a buffer while another reads it in every way. Whatever mixture the reader sees,
-- its results must be well formed.
local gmp = require "gmp"

local buffer, rounds, stop = gmp.buffer(32), gmp.atomic(), gmp.atomic()
local group <close> = gmp.group()

group:spawn(function()
  local view = buffer:slice(2):view "i64"
  while stop:load() == 0 do
    buffer:fill(255)
    buffer:pack(1, "s1z", "abc", "defgh")
    view[1] = 0
    rounds:add()
  end
end)

local function is_sound(text)
  return text == string.char(text:byte(1, -1))
end

local reads = 0
while reads < 5000 or rounds:load() < 5000 do
  reads = reads + 1
  local ok, text, after = pcall(buffer.unpack, buffer, 1, "s1")
  assert(ok and after == #text + 2 and #text <= 3 and is_sound(text) or text:find "out of range")
  ok, text, after = pcall(buffer.unpack, buffer, 5, "z")
  assert(ok and after == #text + 6 and not text:find "\0" or text:find "unfinished")
  assert(is_sound(buffer:string()))
end
stop:store(1)
group:wait()
