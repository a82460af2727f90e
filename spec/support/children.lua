-- Commands for gmp.process that do the same on every system. Their streams carry bytes unchanged.
local support = require "spec.support"

local children = {}

-- The environment may be cleared. Elsewhere `support.lua` is a script that sets the path itself.
local prelude = (support.windows and ("package.cpath = %q; "):format(os.getenv "LUA_CPATH") or "")
  .. "local gmp = require 'gmp'; local fs = gmp.fs; "
  .. "local stdin, stdout, stderr = fs.stdin, fs.stdout, fs.stderr; "

--- Runs Lua source, which has the locals gmp, fs, stdin, stdout and stderr.
function children.lua(source)
  return { support.lua, "-e", prelude .. source }
end

children.succeeds = { support.lua, "-e", "" }

--- It outlasts any spec that forgets to end it.
children.sleeps = children.lua("gmp.sleep(" .. 2 * support.timeout .. ")")

--- Copies its input a line at a time.
children.echoes = children.lua "for line in stdin:lines 'L' do stdout:write(line) end"

--- Says "out" and "err".
children.speaks = children.lua [[stdout:write "out\n"; stderr:write "err\n"]]

--- Starts a child of its own, which shares its stdout and by default sleeps. Then runs `source`.
function children.parent(source, child)
  local start = "assert(gmp.process.start({ %q, %q, %q }, { stdout = 'inherit' })); "
  return children.lua(start:format(table.unpack(child or children.sleeps)) .. source)
end

--- Whether a process has ended. On Linux it must also have been reaped.
function children.is_gone(pid)
  if support.windows then
    return not require("system_calls").is_running(pid)
  end
  return not require("gmp.fs").exists("/proc/" .. pid)
end

return children
