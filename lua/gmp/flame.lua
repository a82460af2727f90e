-- Draws folded stacks as a flame graph: one SVG file that loads nothing else.
-- A frame's name is only ever the text of an element. The script that zooms reads just numbers.

local WIDTH, MARGIN, ROW, TOP, CHARACTER = 1200, 10, 18, 50, 7.3
local INNER = WIDTH - 2 * MARGIN
local NARROWEST = 0.0001 -- Of the whole. Narrower frames could not be seen or clicked.

local HEAD = [[
<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %d %d"
  font-family="monospace" font-size="12">
<style>g { cursor: pointer } g:hover rect { stroke: #222 } g text { pointer-events: none }</style>
<rect width="100%%" height="100%%" fill="#fdfcf8"/>
<text x="%d" y="22" font-size="16">CPU profile: %d samples</text>
<text x="%d" y="39" fill="#666">%s</text>
]]

local FRAME = '<g data-start="%d" data-count="%d" data-name="%d">'
  .. "<title>%s: %d samples, %.1f%%</title>"
  .. '<rect x="%.2f" y="%d" width="%.2f" height="%d" rx="2" fill="%s"/>'
  .. '<text x="%.2f" y="%d">%s</text></g>\n'

local TAIL = [=[
<script><![CDATA[
const margin = %d, inner = %d, character = %s;
const frames = [...document.querySelectorAll("g")];
for (const chosen of frames) chosen.addEventListener("click", () => {
  const origin = +chosen.dataset.start, scale = inner / chosen.dataset.count;
  for (const frame of frames) {
    const [title, rect, text] = frame.children, { start, count, name } = frame.dataset;
    const left = Math.max(0, (start - origin) * scale);
    const width = Math.min(inner, (+start + +count - origin) * scale) - left;
    frame.style.display = width > 0 ? "" : "none";
    rect.setAttribute("x", margin + left);
    rect.setAttribute("width", Math.max(0, width));
    text.setAttribute("x", margin + left + 3);
    const letters = [...title.textContent].slice(0, name);
    const room = Math.floor((width - 6) / character);
    text.textContent = letters.length <= room ? letters.join("")
      : room < 3 ? "" : letters.slice(0, room - 1).join("") + "…";
  }
});
]]></script>
</svg>
]=]

local entities = { ["&"] = "&amp;", ["<"] = "&lt;", [">"] = "&gt;" }

---@class gmp.Frame
---@field name string
---@field count integer
---@field callees table<string, gmp.Frame>

---@param folded string
---@return gmp.Frame root
---@return integer depth
local function merge(folded)
  local root, deepest = { name = "all", count = 0, callees = {} }, 0
  for stack, digits in folded:gmatch "([^\n]*) (%d+)\n" do
    local frame, depth, count = root, 0, math.tointeger(tonumber(digits))
    root.count = root.count + count
    for name in stack:gmatch "[^;]+" do
      frame.callees[name] = frame.callees[name] or { name = name, count = 0, callees = {} }
      frame, depth = frame.callees[name], depth + 1
      frame.count = frame.count + count
    end
    deepest = math.max(deepest, depth)
  end
  return root, deepest
end

--- Warm for Lua functions, blue for C functions, green for lines and grey for the rest.
---@param name string
---@return string
local function colour(name)
  local shade = 0
  for i = 1, #name do
    shade = (shade * 31 + name:byte(i)) % 41
  end
  if name:find " %[C%]$" then
    return ("hsl(%d,65%%,76%%)"):format(190 + shade)
  elseif name:find ":%d+$" then
    return ("hsl(%d,45%%,74%%)"):format(90 + shade)
  end
  return name:find ".%(.*%)$" and ("hsl(%d,90%%,70%%)"):format(8 + shade) or "#d8d5cc"
end

---@param name string
---@param width number
---@return string
local function fit(name, width)
  local room = math.floor((width - 6) / CHARACTER)
  if utf8.len(name) <= room then
    return name
  end
  return room < 3 and "" or name:sub(1, utf8.offset(name, room) - 1) .. "…"
end

---@param picture { total: integer, base: integer, [integer]: string }
---@param frame gmp.Frame
---@param start integer The samples to its left.
---@param depth integer
local function draw(picture, frame, start, depth)
  local name, share = frame.name, frame.count / picture.total
  if share < NARROWEST then
    return
  end
  local x, y, width =
    MARGIN + INNER * start / picture.total, picture.base - depth * ROW, INNER * share
  -- stylua: ignore
  picture[#picture + 1] = FRAME:format(
    start, frame.count, utf8.len(name),
    name:gsub("[&<>]", entities), frame.count, 100 * share,
    x, y, width, ROW - 1, colour(name),
    x + 3, y + 13, (fit(name, width):gsub("[&<>]", entities))
  )
  local names = {}
  for callee in pairs(frame.callees) do
    names[#names + 1] = callee
  end
  table.sort(names)
  for _, callee in ipairs(names) do
    draw(picture, frame.callees[callee], start, depth + 1)
    start = start + frame.callees[callee].count
  end
end

---@param folded string Lines of "outer;inner count", in printable UTF-8.
---@return string svg
return function(folded)
  local root, depth = merge(folded)
  local picture = { total = root.count, base = TOP + depth * ROW }
  local height = picture.base + ROW + MARGIN
  local hint =
    "Callers are below their callees. Click a frame to zoom in, or one below it to zoom out."
  if root.count > 0 then
    draw(picture, root, 0, 0)
  else
    hint = "The program used too little CPU time to be sampled."
  end
  return HEAD:format(WIDTH, height, WIDTH, height, MARGIN, root.count, MARGIN, hint)
    .. table.concat(picture)
    .. TAIL:format(MARGIN, INNER, tostring(CHARACTER):gsub(",", "."))
end
