-- What receive returns at a timeout and at a close, with and without a prefix.
local gmp = require "gmp"
local tools = require "spec.support.luasocket"
local pair, begin, same = tools.pair, tools.begin, tools.same

local near, far = pair()
far:settimeout(0.01)
near:send "ha"
same({ nil, "timeout", "ha" }, far:receive())
same({ nil, "timeout", "ha" }, far:receive(5, "ha"))
far:settimeout(nil)
local function arriving(pattern, prefix, ...)
  local task = begin(far.receive, far, pattern, prefix)
  for _, piece in ipairs { ... } do
    if piece == "" then
      near:close()
    else
      near:send(piece)
    end
    gmp.sleep(0.001)
  end
  return task:wait()
end
same({ "half" }, arriving("*l", "ha", "l", "f\r", "\n"))
same({ "abcde" }, arriving(5, "ab", "c", "def"))
same({ ">fgh" }, arriving("*a", ">", "gh", ""))
same({ nil, "closed", ">" }, far:receive("*a", ">"))
near, far = pair()
same({ nil, "closed", "ab" }, arriving(5, nil, "ab", ""))
near, far = pair()
same({ nil, "closed", ">" }, arriving("*a", ">", ""))
