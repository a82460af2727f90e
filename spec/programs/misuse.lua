-- misuse.lua functions|options|methods [CERT KEY]: makes a good call, then spoils one argument or
-- option at a time. Functions and methods are found by looking, so a new one is swept too. It
-- prints each error that does not name a cause; set MISUSE_LOG to see each call before it is made.
--
-- Run it in an empty folder. No bad value is a host name, a program or a path outside that folder,
-- and signals go only to its own children.
local gmp = require "gmp"
local fs, net, process, signal = gmp.fs, gmp.net, gmp.process, gmp.signal

local part, cert, key = ...
local tls = cert and gmp.tls
local log = os.getenv "MISUSE_LOG"
local NONE = {}
local function nothing() end

local bad = {
  ["nil"] = NONE,
  ["false"] = false,
  ["true"] = true,
  zero = 0,
  ["minus one"] = -1,
  half = 0.5,
  NaN = 0 / 0,
  infinity = math.huge,
  ["minus infinity"] = -math.huge,
  ["2^31"] = 1 << 31,
  maxinteger = math.maxinteger,
  mininteger = math.mininteger,
  ["1e300"] = 1e300,
  ["an empty string"] = "",
  ["a zero byte"] = "?\0?",
  ["a long string"] = ("?"):rep(70000),
  ["a format"] = "%s%n?",
  ["an empty table"] = {},
  ["a table of junk"] = { { 0 / 0 }, false, [true] = nothing },
  ["a function"] = nothing,
  ["a coroutine"] = coroutine.create(nothing),
  ["foreign userdata"] = io.stdin,
  ["light userdata"] = debug.upvalueid(function()
    return part
  end, 1),
  ["another handle"] = gmp.atomic(),
  ["a frozen table"] = gmp.freeze({ { 1 } })[1],
}

if os.getenv "GMP_SANITIZER" == "thread" then -- It is slow, and few values reach another thread.
  bad = { ["nil"] = NONE, ["minus one"] = -1, ["a function"] = nothing }
end

-- What a call opens is closed after it.
local opened = {}
local function keep(object)
  opened[#opened + 1] = object
  return object
end

local function method_of(object, name)
  local index = (debug.getmetatable(object) or NONE).__index
  return type(index) == "function" and index(object, name) or type(index) == "table" and index[name]
end

local on_windows = package.config:sub(1, 1) == "\\"
local succeeds = on_windows and { "cmd", "/c", "exit" } or { "true" }
local sleeps = on_windows and { os.getenv "GMP_LUA", "-e", "io.read()" } or { "sleep", "60" }
local unused_signal = on_windows and "QUIT" or "USR2"

-- Wine has no unix sockets.
local network = on_windows and "tcp" or "unix"
local listener = assert(net.listen(network, on_windows and "127.0.0.1:0" or "listener"))
local function connection()
  local near = keep(assert(net.dial(network, listener:addr())))
  local far = keep(assert(listener:accept()))
  return near, far
end

local function talkative_connection()
  local near, far = connection()
  far:write "a line\nand more"
  far:shutdown()
  return near
end

local function silent_connection()
  local near, far = connection()
  far:close()
  return near
end

local function locked(mutex)
  mutex:lock()
  return mutex
end

-- The arguments of a good call, for those that need any. A function here makes them anew.
local good = {
  ["gmp.after"] = { 1 },
  ["gmp.buffer"] = { 8 },
  ["gmp.cond"] = { gmp.mutex() },
  ["gmp.freeze"] = { { { 1 } } },
  ["gmp.rate"] = { 1, 1 },
  ["gmp.resources"] = function()
    return { open = gmp.chan }
  end,
  ["gmp.with"] = { { id = 1 }, nothing },
  ["gmp.select"] = { { default = true } },
  ["gmp.thaw"] = { gmp.freeze { { 1 } } },
  ["gmp.shared"] = { "name", gmp.atomic },
  ["gmp.timeout"] = { 1, nothing },
  ["fs.append"] = { "file", "data" },
  ["fs.chmod"] = { "other", "644" },
  ["fs.copy"] = { "file", "copy" },
  ["fs.lines"] = { "file", "l" },
  ["fs.mkdir"] = { "folder" },
  ["fs.open"] = { "file", "r" },
  ["fs.remove"] = { "folder" },
  ["fs.rename"] = { "copy", "renamed" },
  ["fs.symlink"] = { "file", "link" },
  ["fs.write"] = { "file", "data" },
  ["net.dial"] = { "unix", "nobody" },
  ["net.listen"] = { "tcp", "127.0.0.1:0" },
  ["net.resolve"] = { "127.0.0.1" },
  ["net.udp"] = { "127.0.0.1:0" },
  ["net.wait"] = { listener:fd(), "r", 0 },
  ["process.run"] = { succeeds },
  ["process.start"] = { succeeds },
  ["signal.notify"] = { unused_signal },
  ["net.serve"] = function()
    local closed <close> = assert(net.listen("tcp", "127.0.0.1:0"))
    return closed, nothing
  end,
  ["tls.client"] = function()
    return silent_connection(), { host = "localhost", cafile = cert }
  end,
  ["tls.server"] = function()
    return silent_connection(), { cert = cert, key = key }
  end,
  cas = { 0, 1 },
  fill = { 1, 1, 2 },
  fetch = { "key", nothing, 1 },
  incr = { "key", 1, 1 },
  map = { nothing, { 1 } },
  pack = { 1, "i2z", 1, "text" },
  publish = { { 1 } },
  put = { 1, "text" },
  read_into = { gmp.buffer(4) },
  on = { "key" },
  read_until = { "\n" },
  seek = { "set", 0 },
  set = { "key", "value", 1 },
  settimeout = { 1, 1 },
  setvbuf = { "full" },
  slice = { 1, 2 },
  string = { 1, 2 },
  trypublish = { { 1 }, 0 },
  trysend = { 1, 0 },
  unpack = { 1, "i2z" },
  view = { "i16" },
  update = { "key", nothing, 1 },
}
local take_a_function = "go spawn run offload task defer preemptible shield test call each use"
for name in take_a_function:gmatch "%a+" do
  good[name], good["gmp." .. name] = { nothing }, { nothing }
end
local receiver = assert(net.udp "127.0.0.1:0")
good.sendto = { "data", receiver:addr(), 1 }

local function good_arguments(name)
  local given = good[name] or NONE
  return type(given) == "function" and { given() } or table.move(given, 1, #given, 1, {})
end

-- Calling

local calls, complaints = 0, {}
local defaults = gmp.config { on_error = nothing }
local untimed = { [gmp.test] = true, [gmp.step] = true, [gmp.advance] = true }

--- Whether the error blames a line of gmp's own, and so is an accident or points the wrong way.
local function is_accidental(message)
  return message:find "^gmp%.[%a.]+:%d+:"
end

local function tidy(...)
  for i = 1, select("#", ...) do
    keep((select(i, ...)))
  end
  for i = #opened, 1, -1 do
    local object = table.remove(opened, i)
    if object ~= io.stdin and method_of(object, "close") then
      pcall(object.close, object)
    end
  end
  return ...
end

local function try(label, fn, arguments, count)
  calls = calls + 1
  if log then
    io.stderr:write(label, "\n")
  end
  local ok, err
  if untimed[fn] then
    ok, err = tidy(pcall(fn, table.unpack(arguments, 1, count)))
  else
    ok, err = tidy(pcall(gmp.timeout, "1ms", gmp.run, fn, table.unpack(arguments, 1, count)))
  end
  if not ok and not gmp.canceled(err) and (type(err) ~= "string" or is_accidental(err)) then
    complaints[#complaints + 1] = ("%s: %s"):format(label, tostring(err):sub(1, 200))
  end
  if fn == gmp.config then
    gmp.config(defaults)
  end
end

local function each_bad(act)
  for description, value in pairs(bad) do
    if value == NONE then
      act(description, nil)
    else
      act(description, value)
    end
  end
end

--- Spoils each argument that `make` gives from `first` on, and one more.
local function spoil_arguments(label, fn, make, first)
  local count = math.max(#make() + 1, first + 1)
  for position = first, count do
    each_bad(function(description, value)
      local arguments = make()
      arguments[position] = value
      try(("%s, #%d %s"):format(label, position, description), fn, arguments, count)
    end)
  end
end

local parts = {}

function parts.functions()
  local modules = { gmp = gmp, fs = fs, net = net, process = process, signal = signal, tls = tls }
  for prefix, module in pairs(modules) do
    for name, fn in pairs(module) do
      local label = prefix .. "." .. name
      if type(fn) == "function" and fn ~= signal.send and fn ~= net.resolve then
        spoil_arguments(label, fn, function()
          return good_arguments(label)
        end, 1)
      end
    end
  end
  each_bad(function(description, value)
    local child = keep(assert(process.start(sleeps)))
    try("signal.send, #2 " .. description, signal.send, { child.pid, value }, 2)
    try("signal.send, #1 " .. description, signal.send, { value, "no such signal" }, 2)
    try("net.resolve, #2 " .. description, net.resolve, { "127.0.0.1", value }, 2)
    if type(value) ~= "number" then -- "-1" and "inf" would be looked up.
      try("net.resolve, #1 " .. description, net.resolve, { value }, 1)
    end
  end)
  assert(not pcall(fs.tempdir, ""))
end

function parts.options()
  local stream = " send_buffer receive_buffer nodelay keepalive"
  local child = "cwd env clear_env group stdin stdout stderr"
  local secure = " cert key password cafile alpn min_version timeout verify"
  for label, place in pairs {
    ["gmp.config"] = { 1, "procs slice preempt heap_limit max_threads clock on_error" },
    ["gmp.group"] = { 1, "limit on_error" },
    ["gmp.pool"] = { 1, "size limit init args heap_limit" },
    ["gmp.resources"] = { 1, "open close size" },
    ["gmp.sandbox"] = { 1, "memory cpu globals name" },
    ["gmp.select"] = { 1, "timeout default" },
    ["gmp.store"] = { 1, "max_bytes" },
    ["gmp.test"] = { 2, "seed" },
    ["fs.mkdir"] = { 2, "parents" },
    ["fs.remove"] = { 2, "recursive" },
    ["net.dial"] = { 3, "timeout" .. stream },
    ["net.listen"] = { 3, "backlog reuseaddr reuseport" .. stream },
    ["net.serve"] = { 3, "args pool limit drain" },
    ["net.udp"] = { 2, "broadcast reuseport send_buffer receive_buffer" },
    ["process.run"] = { 2, child .. " timeout limit" },
    ["process.start"] = { 2, child },
    ["tls.client"] = tls and { 2, "host" .. secure },
    ["tls.server"] = tls and { 2, "hosts" .. secure },
  } do
    local prefix, name = label:match "(%a+)%.(%a+)"
    local fn, position = (prefix == "gmp" and gmp or gmp[prefix])[name], place[1]
    for option in place[2]:gmatch "%S+" do
      each_bad(function(description, value)
        local arguments = good_arguments(label)
        local options = prefix == "tls" and arguments[position] or {}
        options[option], arguments[position] = value, options
        try(("%s, %s = %s"):format(label, option, description), fn, arguments, position)
      end)
    end
  end
end

function parts.methods()
  local frozen = gmp.freeze { { 1, x = 2 } }
  for name in ("next __index __newindex __len __pairs __eq __tostring"):gmatch "%S+" do
    spoil_arguments("frozen:" .. name, debug.getmetatable(frozen)[name] or pairs(frozen), function()
      return { frozen[1], "x" }
    end, 1)
  end
  for kind, make in pairs {
    atomic = { gmp.atomic },
    buffer = { gmp.buffer, 16 },
    channel = { gmp.chan, 1 },
    cond = { gmp.cond, locked(gmp.mutex()) },
    connection = { talkative_connection },
    file = { fs.open, "file", "a+" },
    group = { gmp.group },
    guard = {
      function()
        return gmp.semaphore(1):acquire()
      end,
    },
    listener = { net.listen, "tcp", "127.0.0.1:0" },
    mutex = { gmp.mutex },
    once = { gmp.once },
    pool = { gmp.pool, { size = 1 } },
    ["pool heap"] = {
      function()
        return keep(gmp.pool { size = 1 }):on(1)
      end,
    },
    process = { process.start, succeeds },
    profile = { gmp.profile, "profile" },
    rate = { gmp.rate, 1 },
    resources = { gmp.resources, { open = gmp.chan } },
    rwmutex = { gmp.rwmutex },
    sandbox = { gmp.sandbox },
    semaphore = { gmp.semaphore, 1 },
    signals = { signal.notify, unused_signal },
    store = { gmp.store, { max_bytes = 1000 } },
    subscription = { gmp.topic().subscribe, gmp.topic() },
    task = { gmp.task, nothing },
    ticker = { gmp.ticker, "1us" },
    timer = { gmp.after, 0 },
    topic = { gmp.topic },
    trace = { gmp.trace, "trace" },
    udp = { net.udp, "127.0.0.1:0" },
    waitgroup = { gmp.waitgroup },
  } do
    local function new()
      return keep(assert(make[1](table.unpack(make, 2))))
    end
    local sample = tidy(new())
    local metatable = debug.getmetatable(sample)
    local methods = { __close = metatable.__close, __len = metatable.__len }
    for _, name in ipairs(kind == "process" and { "wait", "kill", "close" } or NONE) do
      methods[name] = sample[name] -- Its __index is a function.
    end
    for name, fn in pairs(kind == "process" and NONE or metatable.__index) do
      methods[name] = type(fn) == "function" and fn or nil
    end
    for name, fn in pairs(methods) do
      local label = kind .. ":" .. name
      local function call_on(object)
        return { object, table.unpack(good_arguments(name)) }
      end
      each_bad(function(description, value)
        try(label .. " on " .. description, fn, call_on(value), 4)
      end)
      spoil_arguments(label, fn, function()
        tidy()
        return call_on(new())
      end, 2)
      if methods.close then
        local closed = tidy(new())
        spoil_arguments("closed " .. label, fn, function()
          return call_on(closed)
        end, 2)
      end
    end
  end
end

assert(fs.write("file", "a line\nand more") and fs.write("other", ""))
parts[part]()
assert(gmp.offload(math.abs, -1) == 1 and gmp.run(math.abs, -2) == 2, "the runtime is broken")
table.sort(complaints)
complaints[#complaints + 1] = calls .. " calls"
print(table.concat(complaints, "\n"))
