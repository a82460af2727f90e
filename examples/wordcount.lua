-- A TCP server that counts words on all cores.
--
--   wordcount.lua                    starts on loopback and drives itself with gmp's own sources
--   wordcount.lua FILE...            the same with these files
--   wordcount.lua --listen ADDRESS   only serves; try `nc -N 127.0.0.1 7000 < book.txt`
--
-- A client sends text and shuts down its writing half. The reply has a line "COUNT WORD" for each
-- word, most frequent first, or one line "error: REASON".
local fs = require "gmp.fs"
local gmp = require "gmp"
local net = require "gmp.net"

local PIECE_SIZE = 256 * 1024 -- Of the text that one heap counts.
local PIECES_IN_FLIGHT = 4 -- For each connection: bounds the memory that a fast client can take.
local CLIENTS, BYTES_PER_CLIENT = 8, 1000000

-- The server

--- A word is a run of letters, digits and underscores, with ASCII folded to lower case. Whatever is
--- not ASCII counts as a letter, except UTF-8's spaces, dashes, quotes and byte-order mark.
---@param text string
---@return table<string, integer>
local function count_words(text)
  local counts = {}
  text = text:lower():gsub("\xE2[\x80\x81].", " "):gsub("\xC2[\xA0\xAB\xBB]", " ")
  for word in text:gsub("\u{FEFF}", " "):gmatch "[a-z0-9_\x80-\xFF]+" do
    counts[word] = (counts[word] or 0) + 1
  end
  return counts
end

--- Iterates over a connection's text in pieces that end between words. Raises if reading fails.
---@param conn gmp.Conn
---@return fun(): string?
local function pieces(conn)
  local rest = "" ---@type string?
  return function()
    if not rest then
      return nil
    end
    local data, why = conn:read(PIECE_SIZE)
    local piece
    if data then
      local cut = data:match "^.*()%s" or error("too much text without a space", 0)
      piece, rest = rest .. data:sub(1, cut), data:sub(cut + 1)
    elseif why == "eof" then
      piece, rest = rest .. (conn:read "a" or ""), nil
    else
      error(why, 0)
    end
    return piece
  end
end

--- Counts each piece in a heap of its own, in parallel, and merges the counts as they come back.
---@param conn gmp.Conn
---@return table<string, integer>
local function count_stream(conn)
  local results, totals, in_flight = gmp.chan(PIECES_IN_FLIGHT), {}, 0
  local function merge_until(remaining)
    while in_flight > remaining do
      for word, count in pairs(results:recv()) do
        totals[word] = (totals[word] or 0) + count
      end
      in_flight = in_flight - 1
    end
  end
  for piece in pieces(conn) do
    merge_until(PIECES_IN_FLIGHT - 1)
    gmp.spawn(function()
      results:send(count_words(piece))
    end)
    in_flight = in_flight + 1
  end
  merge_until(0)
  return totals
end

---@param counts table<string, integer>
---@return string
local function format_counts(counts)
  local lines = {}
  for word in pairs(counts) do
    lines[#lines + 1] = word
  end
  table.sort(lines, function(a, b)
    return counts[a] > counts[b] or counts[a] == counts[b] and a < b
  end)
  for index, word in ipairs(lines) do
    lines[index] = counts[word] .. " " .. word .. "\n"
  end
  return table.concat(lines)
end

--- Runs in a goroutine for each connection.
---@param conn gmp.Conn
local function handle(conn)
  conn:settimeout "1m"
  local ok, result = pcall(count_stream, conn)
  conn:write(ok and format_counts(result) or ("error: %s\n"):format(result))
end

-- The demonstration

--- Adds the C and Lua files under a folder to `paths`, but for those of builds.
---@param folder string
---@param paths string[]
---@return string[] paths
local function find_sources(folder, paths)
  for _, name in ipairs(fs.list(folder) or {}) do
    local path = folder .. "/" .. name
    if name:find "%.[ch]$" or name:find "%.lua$" then
      paths[#paths + 1] = path
    elseif
      not name:find "^build"
      and name ~= ".git"
      and (fs.lstat(path) or {}).type == "directory"
    then
      find_sources(path, paths)
    end
  end
  return paths
end

---@return string[]
local function own_sources()
  return find_sources((arg[0]:match "^.*[/\\]" or "./") .. "..", {})
end

---@param message string
local function fail(message)
  io.stderr:write("wordcount: ", message, "\n")
  os.exit(1)
end

---@param paths string[]
---@return string
local function read_all(paths)
  local texts = {}
  for index, path in ipairs(paths) do
    local file <close>, cannot_open = io.open(path, "rb")
    local text, cannot_read = (file or fail(cannot_open)):read "a"
    texts[index] = (text or fail(path .. ": " .. cannot_read)) .. "\n"
  end
  return table.concat(texts)
end

---@param address string
---@param text string
---@return string reply
local function ask(address, text)
  local conn <close> = assert(net.dial("tcp", address))
  conn:write(text) -- If the server gives up early, its reply says why.
  conn:shutdown()
  return conn:read "a" or conn:read "L" or ""
end

---@param paths string[]
local function demonstrate(paths)
  local text = read_all(paths)
  text = text:rep(math.ceil(BYTES_PER_CLIENT / #text))
  local counts = count_words(text) -- Before there is any goroutine for it to hold up.
  local expected = format_counts(counts)

  local listener <close> = assert(net.listen("tcp", "127.0.0.1:0"))
  gmp.go(net.serve, listener, handle)
  local sending = "%d clients each send %.1f MB, made from %d files, to %s"
  print(sending:format(CLIENTS, #text / 1e6, #paths, listener:addr()))

  local replies, start = gmp.chan(), gmp.now()
  for _ = 1, CLIENTS do
    gmp.go(function()
      replies:send(ask(listener:addr(), text))
    end)
  end
  for _ = 1, CLIENTS do
    local reply = replies:recv()
    if reply ~= expected then
      fail(reply:match "^error: (.*)\n" or "a reply differs from the serial count")
    end
  end
  local seconds, stats, words = gmp.now() - start, gmp.stats(), 0
  for _, count in pairs(counts) do
    words = words + count * CLIENTS
  end

  print(("all %d replies match a serial count: %d words"):format(CLIENTS, words))
  local throughput = "%.2f s: %.1f MB/s, %.1f million words/s"
  print(throughput:format(seconds, #text * CLIENTS / seconds / 1e6, words / seconds / 1e6))
  local counters = "scheduler: $procs procs, $threads threads, $steals steals, "
    .. "$handoffs hand-offs, $preemptions preemptions"
  print((counters:gsub("%$(%a+)", stats)))
end

if arg[1] == "--listen" and #arg == 2 then
  local listener, why = net.listen("tcp", arg[2])
  print("listening on " .. (listener or fail(why)):addr())
  io.flush()
  net.serve(listener, handle)
elseif arg[1] and arg[1]:find "^%-" then
  fail "usage: wordcount.lua [FILE...] or wordcount.lua --listen ADDRESS"
else
  demonstrate(arg[1] and arg or own_sources())
end
