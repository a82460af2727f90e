-- Watches an idle process from outside, through /proc, for wake-ups.
--
-- Threads have a few deadlines left when work ends, such as the one at which an idle M retires.
-- So it waits until none has any, which catches a timed loop whatever its period. Then it watches
-- once, which catches a thread that something else keeps waking.
local lfs = require "lfs"
local probe = require "probe"
local support = require "spec.support"
local utils = require "pl.utils"

local idle = {}

local SECONDS_TO_SETTLE, SECONDS_TO_WATCH = support.timeout // 2, 1.1

--- Returns a line for each thread, with its count of switches, and one that is not yet at rest.
local function read_threads(pid)
  local lines, restless = {}, nil
  local process_name = utils.readfile("/proc/" .. pid .. "/comm")
  for id in lfs.dir("/proc/" .. pid .. "/task") do
    local folder = ("/proc/%s/task/%s/"):format(pid, id)
    local name, status = utils.readfile(folder .. "comm"), utils.readfile(folder .. "status")
    local is_sanitizers = support.sanitizer == "thread" and id ~= pid and name == process_name
    if tonumber(id) and name and status and not is_sanitizers then
      local switches = status:match "\nvoluntary_ctxt_switches:%s*(%d+)"
      lines[#lines + 1] = ("%s %s: %s switches"):format(id, name:sub(1, -2), switches)
      if not probe.waits_forever(folder .. "syscall") then
        restless = lines[#lines]
      end
    end
  end
  return table.concat(lines, "\n"), restless
end

--- Two readings must agree, since one thread may wake another while a reading is taken.
local function settle(pid)
  local give_up, earlier = os.time() + SECONDS_TO_SETTLE, nil
  while true do
    local threads, restless = read_threads(pid)
    if not restless and threads == earlier then
      return threads
    end
    assert(os.time() < give_up, "never came to rest: " .. (restless or threads))
    earlier = not restless and threads
    probe.block(0.01)
  end
end

local waits = { gmp = "gmp.net.listen('tcp', '127.0.0.1:0'):accept()", host = "probe.hang()" }

--- Runs `work`, and then blocks for good in "gmp" or in the "host". Raises if any thread keeps
--- waking. Returns a line for each thread, with its name.
function idle.check(work, where)
  local script <close> = support.temporary(([[
    local gmp, probe = require "gmp", require "probe"
    %s
    print("listening on " .. probe.thread_id())
    io.stdout:flush()
    %s]]):format(work, waits[where]))
  local process <close> = support.server(script.path)
  local before = settle(process.address)
  probe.block(SECONDS_TO_WATCH)
  local after = read_threads(process.address)
  assert(after == before, ("a thread woke. Before:\n%s\nAfter:\n%s"):format(before, after))
  return after
end

return idle
