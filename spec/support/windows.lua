-- Running programs on Windows, for spec/support/init.lua. Output has its CRLFs turned into LFs, as
-- Lua's own streams write those.
local launch = require "launch"
local utils = require "pl.utils"

local windows = {}

local function quote(word)
  return '"' .. tostring(word):gsub('(\\*)"', '%1%1\\"'):gsub("\\+$", "%0%0") .. '"'
end

--- Starts a program with its streams on those files. It is killed when the result is closed.
---@return { wait: fun(seconds: number): integer? }
function windows.start(argv, options, stdin, stdout, stderr)
  local words = {}
  for _, list in ipairs { argv, options.args or {} } do
    for _, word in ipairs(list) do
      words[#words + 1] = quote(word)
    end
  end
  for name, value in pairs(options.env or {}) do
    launch.setenv(name, tostring(value))
  end
  local job, process =
    launch.start(table.concat(words, " "), options.cwd or ".", stdin, stdout, stderr)
  for name in pairs(options.env or {}) do
    launch.setenv(name, os.getenv(name)) -- The C runtime's copy has not changed.
  end
  local function wait(seconds)
    local code = launch.wait(process, seconds)
    return code and code >> 8 == 0xE06700 and code & 255 or code -- What gmp ends a process with.
  end
  return setmetatable({ wait = wait }, {
    __close = function()
      launch.finish(job, process)
    end,
  })
end

function windows.read(path)
  return (assert(utils.readfile(path, true)):gsub("\r\n", "\n"))
end

return windows
