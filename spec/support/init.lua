-- What the specs share: running Lua code, C hosts and other programs in a process of their own.
local path = require "pl.path"
local tablex = require "pl.tablex"
local utils = require "pl.utils"

local support = {}

--- The build folder under test.
support.build = path.abspath(os.getenv "GMP_BUILD" or "build")

--- A script that starts this build's interpreter with gmp and the test modules on its path.
support.lua = os.getenv "GMP_LUA" or support.build .. "/lua"

--- "address,undefined" or "thread" in a sanitizer build, and otherwise nil.
support.sanitizer = (os.getenv "GMP_SANITIZER" or ""):match ".+"

--- Whether gmp has been told to use only Lua's public API.
support.portable_vm = (os.getenv "GMP_PORTABLE_VM" or ""):find "[^0]" ~= nil

--- Whether gmp is built on the layer for macOS and FreeBSD, as it can be on Linux too.
support.portable_layer = os.getenv "GMP_PORTABLE_LAYER" == "ON"

--- "linux", "darwin", "freebsd" or "windows".
support.system = os.getenv "GMP_SYSTEM" or "linux"

support.windows = support.system == "windows"
local windows = support.windows and require "spec.support.windows"

--- Whether the build has gmp.nats.
support.has_nats = path.exists(support.build .. "/gmp/nats.so")

--- Whether it has gmp.http.
support.has_http = path.exists(support.build .. "/gmp/http")

--- Whether it has gmp.tls.
support.has_tls = path.isfile(support.build .. "/gmp/openssl.so")

--- "epoll" or "libevent".
support.poller = os.getenv "GMP_POLLER"

--- Whether this is Lua 5.5, and not 5.4.
support.lua55 = _VERSION == "Lua 5.5"

--- Seconds that a child process may take, unless its spec says otherwise.
support.timeout = support.sanitizer and 100 or 60

--- The seed of math.random in every spec and snippet. It is printed; set GMP_SEED to repeat a run.
support.seed = math.tointeger(tonumber(os.getenv "GMP_SEED" or math.random(1 << 30)))

-- GNU's, under the name that Homebrew and FreeBSD give it.
local TIMEOUT = (support.system == "darwin" or support.system == "freebsd") and "gtimeout"
  or "timeout"

---@class support.Options
---@field timeout? number Seconds, after which the process and its children are killed.
---@field env? table<string, string|number> Added to the environment.
---@field stdin? string
---@field cwd? string
---@field args? string[] For a snippet or a host.

---@class support.Result
---@field status integer The exit status, or 128 plus the signal that ended the process.
---@field stdout string
---@field stderr string

---@param text string|number
---@return string
local function quote(text)
  return "'" .. tostring(text):gsub("'", [['\'']]) .. "'"
end

--- Writes a file that is removed when the returned `<close>` value goes out of scope.
---@param content? string
---@return { path: string }
function support.temporary(content)
  local name = os.tmpname()
  assert(utils.writefile(name, content or "", true))
  return setmetatable({ path = name }, {
    __close = function()
      os.remove(name)
    end,
  })
end

---@param argv (string|number)[]
---@param options support.Options
---@return string
local function command_line(argv, options)
  local words = {
    "cd " .. quote(options.cwd or "."),
    "&& exec env",
    quote("GMP_BUILD=" .. support.build),
    quote("LUA_CPATH=" .. package.cpath:gsub("%f[^;%z]build/", support.build .. "/")),
  }
  for name, value in pairs(options.env or {}) do
    words[#words + 1] = quote(name .. "=" .. value)
  end
  words[#words + 1] = TIMEOUT
    .. " --verbose --kill-after=2 "
    .. (options.timeout or support.timeout)
  for _, list in ipairs { argv, options.args or {} } do
    for _, word in ipairs(list) do
      words[#words + 1] = quote(word)
    end
  end
  return table.concat(words, " ")
end

local function execute_on_windows(argv, options, stdin, stdout, stderr)
  local child <close> = windows.start(argv, options, stdin, stdout, stderr)
  local status = child.wait(options.timeout or support.timeout)
  local result =
    { status = status or 124, stdout = windows.read(stdout), stderr = windows.read(stderr) }
  return status and result or error("out of time: " .. support.describe(result), 3)
end

--- Runs a program to its end. Raises if it runs out of time or a sanitizer reports on it. Its
--- variable GMP_STDERR names the file that its stderr goes to.
---@param argv (string|number)[]
---@param options? support.Options
---@return support.Result
function support.execute(argv, options)
  options = options or {}
  local stdin <close> = support.temporary(options.stdin)
  local stdout <close> = support.temporary()
  local stderr <close> = support.temporary()
  options =
    tablex.union(options, { env = tablex.union(options.env or {}, { GMP_STDERR = stderr.path }) })
  if windows then
    return execute_on_windows(argv, options, stdin.path, stdout.path, stderr.path)
  end
  local redirections = (" <%s >%s 2>%s"):format(stdin.path, stdout.path, stderr.path)
  local _, how, code = os.execute(command_line(argv, options) .. redirections)
  local result = {
    status = how == "signal" and 128 + code or code,
    stdout = assert(utils.readfile(stdout.path, true)),
    stderr = assert(utils.readfile(stderr.path, true)),
  }
  if result.stderr:find "timeout: sending signal" or result.stderr:find "SUMMARY: %a+Sanitizer" then
    error(support.describe(result), 2)
  end
  return result
end

---@param result support.Result
---@return string
function support.describe(result)
  return ("status %d\nstdout: %s\nstderr: %s"):format(result.status, result.stdout, result.stderr)
end

--- Runs Lua source as the main chunk of a fresh interpreter, with a local `gmp` already required.
--- Its first line is line 1 of the script.
---@param source string
---@param options? support.Options
---@return support.Result
function support.run(source, options)
  local prelude = ("local gmp = require 'gmp'; math.randomseed(%d); "):format(support.seed)
  local script <close> = support.temporary(prelude .. source)
  return support.execute({ support.lua, script.path }, options)
end

--- `text`, with "app" for the path of any script that `support.run` has written.
---@param text string
---@return string
function support.name_scripts(text)
  return (text:gsub(windows and "%a:[%w\\]*\\lua%x+%.tmp" or "/tmp/lua_%w+", "app"))
end

--- A command that copies its input to its output, or else the file that is added to it.
support.cat = { support.lua, path.abspath "spec/programs/cat.lua" }

--- Runs the program built from csrc-tests/hosts/NAME.c, in which `require "gmp"` finds this build.
---@param name string
---@param options? support.Options
---@return support.Result
function support.host(name, options)
  return support.execute({ support.build .. "/hosts/" .. name }, options)
end

--- A busy machine can stretch a script's short loop to the second that this warning needs. The one
--- about a foreign call stays an error, since the call may be gmp's.
local function without_slow_loops(stderr)
  local warning = "gmp: warning: [^\n]*siblings waiting[^\n]*It cannot be preempted[^\n]*\n"
  return (stderr:gsub("\n ", " "):gsub(warning .. "goroutine [^\n]*\n+", ""))
end

--- Returns the output of a process that exited with 0 and wrote nothing to stderr; else raises.
---@param result support.Result
---@return string
function support.succeeded(result)
  if result.status ~= 0 or without_slow_loops(result.stderr) ~= "" then
    error(support.describe(result), 2)
  end
  return result.stdout
end

--- `support.run` for a snippet that must succeed. Returns what it printed.
---@param source string
---@param options? support.Options
---@return string
function support.check(source, options)
  return support.succeeded(support.run(source, options))
end

--- The environment that preloads a library of spec/modules.
---@param name string
---@return table<string, string>
function support.preloading(name)
  return {
    LD_PRELOAD = ("%s/modules/%s.so"):format(support.build, name),
    ASAN_OPTIONS = "verify_asan_link_order=0:detect_leaks=0:intercept_tls_get_addr=0",
  }
end

--- `support.check` for spec/programs/NAME.lua, which requires gmp itself.
---@param name string
---@param options? support.Options
---@return string
function support.program(name, options)
  local seed = ("math.randomseed(%d)"):format(support.seed)
  local script = path.abspath("spec/programs/" .. name .. ".lua")
  return support.succeeded(support.execute({ support.lua, "-e", seed, script }, options))
end

--- Each of these two returns the script's first line, and a function that ends it.
local function serve_on_posix(script, options, stderr)
  local command = command_line({ support.lua, script }, options):gsub(" %-%-verbose", "", 1)
  local output = assert(io.popen(("echo $$; %s </dev/null 2>%s"):format(command, stderr)))
  local pid, greeting = output:read("l", "l")
  return greeting, function()
    os.execute("kill " .. pid)
    output:close()
  end
end

local function serve_on_windows(script, options, stderr)
  local stdout = support.temporary()
  local child = windows.start({ support.lua, script }, options, "NUL", stdout.path, stderr)
  local greeting
  repeat -- The watchdog ends this if no line comes.
    local has_ended = child.wait(0.02)
    greeting = windows.read(stdout.path):match "^(.-)\n"
  until greeting or has_ended
  return greeting, function()
    local _ <close> = stdout
    local _ <close> = child
  end
end

--- Starts a Lua script that prints "listening on ADDRESS" and then serves until it is ended, which
--- happens when the returned `<close>` value goes out of scope. Raises then if it wrote to stderr.
---@param script string
---@param options? support.Options
---@return { address: string }
function support.server(script, options)
  local stderr = support.temporary()
  local serve = windows and serve_on_windows or serve_on_posix
  local greeting, kill = serve(script, options or {}, stderr.path)
  local function stop()
    local _ <close> = stderr
    kill()
    local complaints = utils.readfile(stderr.path, true)
    assert(complaints == "", complaints)
  end
  local address = greeting and greeting:match "^listening on (.+)"
  if not address then
    stop()
    error(("%s printed %q"):format(script, greeting), 2)
  end
  return setmetatable({ address = address }, { __close = stop })
end

return support
