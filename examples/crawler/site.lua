-- A generated site on loopback, served from a heap of its own. It answers 429 to a client that is
-- too fast.
local gmp = require "gmp"
local http = require "gmp.http"
local net = require "gmp.net"

--- Requests that are sent evenly can arrive together: this is room for a dozen.
local BURST = 12

local site = {}

--- Pages form a tree, with links back and across so that most are found more than once.
---@param number integer
---@param pages integer
---@return string
local function page(number, pages)
  local lines = { ("<h1>Page %d</h1>"):format(number), '<a href="/">Home</a>' }
  for child = 3 * number + 1, math.min(3 * number + 3, pages - 1) do
    lines[#lines + 1] = ('<a class="child" href="/page/%d">Down</a>'):format(child)
  end
  if number > 0 then
    lines[#lines + 1] = ("<A HREF='../page/%d#top'>Across</A>"):format(number * 7 % (pages - 1) + 1)
  end
  return table.concat(lines, "\n")
end

---@param request gmp.http.Request
---@param pages integer
---@param rate gmp.Rate
local function answer(request, pages, rate)
  local number = request.path == "/" and 0 or tonumber(request.path:match "^/page/(%d+)$")
  if not rate:allow() then
    return 429, nil, { ["Retry-After"] = "1" }
  elseif not number or number >= pages then
    return 404
  end
  return 200, page(number, pages), { ["Content-Type"] = "text/html" }
end

--- Serves until the result, a `<close>` value, goes out of scope.
---@param pages integer
---@param per_second number
---@return { url: string }
function site.start(pages, per_second)
  local listener = assert(net.listen("tcp", "127.0.0.1:0"))
  gmp.spawn(http.serve, listener, answer, { args = { pages, gmp.rate(per_second, BURST) } })
  return setmetatable({ url = "http://" .. listener:addr() .. "/" }, {
    __close = function()
      listener:close()
    end,
  })
end

return site
