-- crawls.lua: runs examples/crawler.lua again and again in one process, until SIGTERM. It crawls
-- its own site and an unreliable one, and a third of the crawls are canceled part-way.
local gmp = require "gmp"
local net = require "gmp.net"

local SCRIPT, PAGES = "examples/crawler.lua", 20

local function answer_badly(conn)
  local luck = math.random(12)
  if luck == 1 or not conn:read_until "\r\n\r\n" then
    return
  elseif luck == 2 then
    conn:write "HTTP/1.0 200 OK\r\nContent-"
    conn:read "a" -- Until the crawler gives up.
  elseif luck == 3 then
    conn:write "nonsense\r\n"
  else
    conn:write "HTTP/1.0 200 OK\r\n\r\n"
    for _ = 1, 4 do
      conn:write(('<a href="/%d">'):format(math.random(1000)))
    end
  end
end

local silence = { write = function() end, flush = function() end }
silence.stderr = silence

local function crawl(...)
  local environment = setmetatable({
    arg = { [0] = SCRIPT, "--max-pages", tostring(PAGES), "--timeout", "100ms", ... },
    io = silence,
    print = silence.write,
    os = { exit = silence.write },
  }, { __index = _G })
  local path = package.path
  local _ <close> = gmp.defer(rawset, package, "path", path)
  assert(loadfile(SCRIPT, "t", environment))()
end

local stop = require("gmp.signal").notify "TERM"
local listener <close> = assert(net.listen("tcp", "127.0.0.1:0"))
gmp.spawn(net.serve, listener, answer_badly)
print "crawling"
io.flush()

local finished, canceled = 0, 0
repeat
  local patience = math.random(3) == 1 and math.random() * 0.08 or math.huge
  local options = math.random(2) == 1 and { "--rate", "200", listener:addr() } or {}
  if gmp.timeout(patience, crawl, table.unpack(options)) then
    finished = finished + 1
  else
    canceled = canceled + 1
  end
until stop:recv(0.1)
print(("%d crawls finished and %d were canceled"):format(finished, canceled))
