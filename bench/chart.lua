-- Draws ratios as horizontal bars on a logarithmic scale, in SVG.
local LEFT, WIDTH, ROW, TOP = 330, 420, 20, 44
local LEAST, MOST = 0.125, 32

local function x_of(ratio)
  local clamped = math.min(math.max(ratio, LEAST), MOST)
  return LEFT + WIDTH * math.log(clamped / LEAST) / math.log(MOST / LEAST)
end

local function text(x, y, anchor, words)
  local escaped = words:gsub("[<&]", { ["<"] = "&lt;", ["&"] = "&amp;" })
  return ('<text x="%.0f" y="%d" text-anchor="%s">%s</text>'):format(x, y, anchor, escaped)
end

local function rect(x, y, width, height, colour)
  local shape = '<rect x="%.0f" y="%d" width="%.0f" height="%d" fill="%s"/>'
  return shape:format(x, y, width, height, colour)
end

---@param bars { label: string, ratio: number }[]
---@return string
return function(bars)
  local width, height = LEFT + WIDTH + 50, TOP + ROW * #bars + 10
  local head = '<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" %s>'
  local parts = {
    head:format(width, height, 'font-family="sans-serif" font-size="12"'),
    rect(0, 0, width, height, "white"),
    text(width / 2, 16, "middle", "The peer's cost over gmp's. Above 1x, gmp is ahead."),
  }
  for power = math.log(LEAST, 2), math.log(MOST, 2) do
    parts[#parts + 1] = rect(x_of(2 ^ power), TOP - 4, 1, ROW * #bars + 4, "#ddd")
    parts[#parts + 1] = text(x_of(2 ^ power), TOP - 8, "middle", ("%gx"):format(2 ^ power))
  end
  for row, bar in ipairs(bars) do
    local y, even, x = TOP + ROW * (row - 1), x_of(1), x_of(bar.ratio)
    local colour = bar.ratio >= 1 and "#3b7dd8" or "#e08a2e"
    parts[#parts + 1] = text(LEFT - 8, y + 13, "end", bar.label)
    parts[#parts + 1] = rect(math.min(x, even), y + 2, math.abs(x - even), ROW - 6, colour)
    parts[#parts + 1] = text(width - 6, y + 13, "end", ("%.2fx"):format(bar.ratio))
  end
  return table.concat(parts, "\n") .. "\n</svg>\n"
end
