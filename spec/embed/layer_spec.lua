-- The portable layer stands for macOS and FreeBSD only while it uses nothing that they lack.
local support = require "spec.support"
local utils = require "pl.utils"

-- Each begins the names of some functions.
local LINUX_CALLS = {
  "accept4",
  "epoll_",
  "eventfd",
  "pipe2",
  "process_vm_readv",
  "timer_create",
  "timerfd_",
}
local NEVER_PORTABLE = { "inotify_", "prctl", "sem_", "signalfd", table.unpack(LINUX_CALLS) }

local function imported(prefixes)
  local names = support.succeeded(support.execute { "nm", "-Du", support.build .. "/gmp.so" })
  local found = {}
  for _, prefix in ipairs(prefixes) do
    found[#found + 1] = names:find(" " .. prefix) and prefix or nil
  end
  return found
end

local function names_linux_files()
  local module = assert(utils.readfile(support.build .. "/gmp.so", true))
  return (module:find "\0/proc/" or module:find "\0/sys/") ~= nil
end

if support.system == "linux" then
  describe("gmp.so", function()
    if support.portable_layer then
      it("on the portable layer, uses none of Linux's own calls or files", function()
        assert.same({}, imported(NEVER_PORTABLE))
        assert.is_false(names_linux_files())
      end)
    elseif support.poller == "epoll" then
      it("on Linux's own layer, is seen to use them", function()
        assert.same(LINUX_CALLS, imported(LINUX_CALLS))
        assert.is_true(names_linux_files())
      end)
    end
  end)
end
