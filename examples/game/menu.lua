-- The pause menu. Its goroutines are in no world, so they move while the battle stands still.
-- luacheck: read globals engine
local gmp = require "gmp"

local TITLE, LEFT, WIDTH, HEIGHT = "PAUSED", 590, 166, 116

-- Five rows of three dots, an octal digit for each row.
local GLYPHS = "A25755 C34443 D65556 E74647 I72227 L44447 P65644 S34216 T72222 U55557 X55255 Y55222"

local menu = { top = -HEIGHT, hops = {} }
local animations ---@type gmp.Group?

local function slide_in()
  menu.top = -HEIGHT
  while menu.top < 12 do
    menu.top = math.min(12, menu.top + 600 * gmp.frame())
  end
end

local function hop(letter)
  local angle = letter * -0.7
  while true do
    menu.hops[letter] = 4 * math.sin(angle)
    angle = angle + 6 * gmp.frame()
  end
end

function menu.is_open()
  return animations ~= nil
end

function menu.toggle()
  if animations then
    animations:cancel()
    animations = nil
    return
  end
  animations = gmp.group()
  animations:go(slide_in)
  for letter = 1, #TITLE do
    animations:go(hop, letter)
  end
end

local function write(color, text, top, dot, lifts)
  for i = 1, #text do
    local bits = tonumber(GLYPHS:match(text:sub(i, i) .. "(%d+)") or "0", 8)
    local x, y = LEFT + 14 + (i - 1) * 4 * dot, menu.top + top - (lifts[i] or 0)
    for place = 0, 14 do
      if bits >> 14 - place & 1 == 1 then
        engine.box(color, x + place % 3 * dot, y + place // 3 * dot, dot, dot)
      end
    end
  end
end

function menu.draw()
  if animations then
    engine.box(0x263043, LEFT, menu.top, WIDTH, HEIGHT)
    write(0xfff176, TITLE, 16, 6, menu.hops)
    write(0xb0bec5, "SPACE  PLAY", 64, 3, {})
    write(0xb0bec5, "ESC    EXIT", 88, 3, {})
  end
end

return menu
