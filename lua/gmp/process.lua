-- gmp.process: checks what a script asks to start, and runs a program to its end. No shell is used,
-- so an argument is never anything but text.
local gmp = require "gmp"
local native = require "gmp.process.native"
local problem_with = require "gmp.options"

---@class gmp.process
local process = { pid = native.pid }

local DEFAULT_LIMIT = 256 << 20
local SHELL = native.IS_WINDOWS and '"cmd", "/c"' or '"sh", "-c"'

-- Checks. Each raises its complaint alone, and `checked` says which call it was about.

---@param condition any
---@param message string
---@param ... any
local function demand(condition, message, ...)
  if not condition then
    error(message:format(...), 0)
  end
end

---@param value any
---@return string
local function kind_of(value)
  return gmp.is_frozen(value) and "table" or type(value)
end

---@param value any
---@param what string
---@return string
local function text_of(value, what)
  local kind = type(value)
  demand(kind == "string" or kind == "number", "%s must be a string, not %s", what, kind)
  demand(not tostring(value):find("\0", 1, true), "%s contains a zero byte", what)
  return tostring(value)
end

---@param argv any
---@return string joined
local function join_arguments(argv)
  demand(type(argv) ~= "string", 'no shell is used: write { "ls", "-l" } or { %s, text }', SHELL)
  demand(kind_of(argv) == "table", "table expected, got %s", type(argv))
  local count = 1
  for key in pairs(argv) do
    demand(math.type(key) == "integer" or key == "n", "'%s' belongs in the options", key)
    count = math.max(count, key ~= "n" and key or 0)
  end
  local words = {}
  for i = 1, count do
    words[i] = text_of(argv[i], i == 1 and "the program" or "item " .. i)
  end
  demand(words[1] ~= "", "the program's name is empty")
  return table.concat(words, "\0")
end

--- On Windows, names that differ only in case are one variable.
local key_of = native.IS_WINDOWS and string.upper or tostring

--- Our variables that the child gets, as "NAME=value" by key. Without SYSTEMROOT, a program on
--- Windows can use neither sockets nor cryptography.
---@param is_cleared? boolean
---@return table<string, string>
local function inherited_entries(is_cleared)
  local entries = {}
  for name, value in pairs(native.environment()) do
    if not is_cleared or native.IS_WINDOWS and key_of(name) == "SYSTEMROOT" then
      entries[key_of(name)] = name .. "=" .. value
    end
  end
  return entries
end

--- Windows wants the entries in the order of their keys.
---@param options gmp.process.Options
---@return string joined
local function join_environment(options)
  local entries, given = inherited_entries(options.clear_env), {}
  for name, value in pairs(options.env or {}) do
    demand(type(name) == "string", "option 'env' is written { NAME = \"value\" }")
    demand(name:find "^[^=%z]+$", "option 'env': '%s' is not a variable's name", name)
    local key = key_of(name)
    demand(not given[key], "option 'env': '%s' and '%s' are one variable", given[key], name)
    given[key] = name
    entries[key] = value and name .. "=" .. text_of(value, "option 'env': " .. name) or nil
  end
  local list = {}
  for key in pairs(entries) do
    list[#list + 1] = key
  end
  table.sort(list)
  for i, key in ipairs(list) do
    list[i] = entries[key]
  end
  return table.concat(list, "\0")
end

--- Whether the option `stdin` of `run` is the input itself.
---@param value any
---@return boolean
local function is_input(value)
  return type(value) == "string" or getmetatable(value) == "gmp.buffer"
end

local stream_words = { pipe = true, inherit = true, null = true }

---@param name "stdin"|"stdout"|"stderr"
---@param value any
local function check_stream(name, value)
  local is_file = getmetatable(value) == "gmp.file" or io and io.type and io.type(value)
  demand(
    is_file or stream_words[value] or value == "stdout" and name == "stderr",
    'option \'%s\' must be "pipe", "inherit", "null"%s or a file',
    name,
    name == "stderr" and ', "stdout"' or ""
  )
  local is_open = not is_file or is_file == "file" or is_file == true and value:fd()
  demand(is_open, "option '%s' is a closed file", name)
end

local start_options = { "clear_env", "cwd", "env", "group", "stdin", "stdout", "stderr" }
local run_options = { "limit", "timeout", table.unpack(start_options) }
local option_types =
  { clear_env = "boolean", cwd = "string", env = "table", group = "boolean", limit = "number" }

---@param options any
---@param is_run boolean
---@return string environment
---@return any[] streams
local function check_options(options, is_run)
  local problem = problem_with(options, table.unpack(is_run and run_options or start_options))
  demand(not problem, "%s", problem)
  for name, value in pairs(options) do
    local kind = option_types[name]
    demand(not kind or kind_of(value) == kind, "option '%s' must be a %s", name, kind)
  end
  text_of(options.cwd or "", "option 'cwd'")
  local limit, timeout = options.limit or 1, options.timeout or 0
  demand(limit >= 1 and (limit % 1 == 0 or limit == math.huge), "option 'limit' must be a size")
  if type(timeout) ~= "number" or timeout ~= timeout then
    local seconds, why = require("gmp.duration").parse(tostring(timeout))
    demand(seconds, "option 'timeout': %s", why)
  end

  local has_input = is_run and is_input(options.stdin)
  local stdin = has_input and "pipe" or options.stdin or is_run and "null" or "pipe"
  local streams = { stdin, options.stdout or "pipe", options.stderr or "pipe" }
  for i, name in ipairs { "stdin", "stdout", "stderr" } do
    check_stream(name, streams[i])
  end
  return join_environment(options), streams
end

---@param name string Of the public function.
---@param position integer
---@param check function
---@param ... any
---@return any ...
local function checked(name, position, check, ...)
  local ok, result, second = pcall(check, ...)
  if not ok and type(result) == "string" then
    error(("bad argument #%d to '%s' (%s)"):format(position, name, result), 4)
  end
  return ok and result or error(result, 0), second
end

-- Starting

--- What has been written to a file must come before what the child writes.
---@param stream any
---@return any
local function hand_over(stream)
  if type(stream) == "string" then
    return stream
  end
  stream:flush()
  return getmetatable(stream) == "gmp.file" and (stream:fd() or -1) or stream
end

--- Checks the arguments of `start` or `run`, and returns those of `native.start`.
---@param name "start"|"run"
---@param argv any
---@param options any
---@return any ...
local function prepare(name, argv, options)
  local arguments = checked(name, 1, join_arguments, argv)
  local environment, streams = checked(name, 2, check_options, options, name == "run")
  local stdin, stdout, stderr = hand_over(streams[1]), hand_over(streams[2]), hand_over(streams[3])
  return arguments, environment, options.cwd, stdin, stdout, stderr, options.group, name == "start"
end

--- Starts a program, with a pipe to each of its standard streams unless the options say otherwise.
---@param argv (string|number)[]
---@param options? gmp.process.Options
---@return gmp.Process? child
---@return string? reason
---@return integer? errno
function process.start(argv, options)
  return native.start(prepare("start", argv, options or {}))
end

-- Running to the end

--- One call of `run`. Its steps go on at once, so no pipe can fill while we wait at another.
---@class gmp.process.Run
---@field child gmp.Process
---@field timeout gmp.Duration
---@field result table
---@field failure? table The first.

---@param run gmp.process.Run
---@param ... any A reason, and perhaps an errno.
local function fail(run, ...)
  run.failure = run.failure or { ... }
  run.child:close()
end

--- A program need not read all its input, so a broken pipe is no failure.
---@param run gmp.process.Run
---@param input string|gmp.Buffer
local function feed(run, input)
  local pipe <close> = run.child.stdin
  pipe:settimeout(run.timeout)
  local _, reason, errno = pipe:write(input)
  if errno and errno ~= native.EPIPE then
    fail(run, reason, errno)
  end
end

---@param run gmp.process.Run
---@param name "stdout"|"stderr"
---@param limit number
local function collect(run, name, limit)
  local pipe = run.child[name]
  pipe:settimeout(run.timeout)
  pipe:setlimit(limit)
  local output, reason, errno = pipe:read "a"
  run.result[name] = output or fail(run, reason, errno)
end

--- Runs a program to its end. If the call ends sooner, for any reason, the program is killed.
---@param argv (string|number)[]
---@param options? gmp.process.RunOptions
---@return gmp.process.Result? result
---@return string? reason
---@return integer? errno
function process.run(argv, options)
  options = options or {}
  local child <close>, reason, errno = native.start(prepare("run", argv, options))
  if not child then
    return nil, reason, errno
  end
  local run = { child = child, timeout = options.timeout or math.huge, result = {} }
  local steps <close> = gmp.group()
  if is_input(options.stdin) then
    steps:go(feed, run, options.stdin)
  end
  for _, name in ipairs { "stdout", "stderr" } do
    if child[name] then
      steps:go(collect, run, name, options.limit or DEFAULT_LIMIT)
    end
  end
  steps:go(function()
    local status, detail, code = child:wait(run.timeout)
    run.result.status, run.result.signal = status or fail(run, detail, code), detail
  end)
  steps:wait()
  if run.failure then
    return nil, run.failure[1], run.failure[2]
  end
  return run.result
end

return process
