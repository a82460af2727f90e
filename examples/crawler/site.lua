-- A generated site on loopback, served from a heap of its own. It answers 429 to a client that is
-- too fast.
local gmp = require "gmp"
local http = require "crawler.http"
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

---@param conn gmp.Conn
---@param pages integer
---@param rate gmp.Rate
local function answer(conn, pages, rate)
  conn:settimeout(10)
  local target = (conn:read "l" or ""):match "^GET (%S+)"
  if not target or not http.read_headers(conn) then
    return
  end
  local number = target == "/" and 0 or tonumber(target:match "^/page/(%d+)$")
  if not rate:allow() then
    conn:write "HTTP/1.0 429 Too Many Requests\r\nRetry-After: 1\r\n\r\n"
  elseif not number or number >= pages then
    conn:write "HTTP/1.0 404 Not Found\r\n\r\n"
  else
    conn:write("HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n", page(number, pages))
  end
end

--- Serves until the result, a `<close>` value, goes out of scope.
---@param pages integer
---@param per_second number
---@return { url: string }
function site.start(pages, per_second)
  local listener = assert(net.listen("tcp", "127.0.0.1:0"))
  gmp.spawn(net.serve, listener, answer, { args = { pages, gmp.rate(per_second, BURST) } })
  return setmetatable({ url = "http://" .. listener:addr() .. "/" }, {
    __close = function()
      listener:close()
    end,
  })
end

return site
