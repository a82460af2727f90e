rockspec_format = "3.0"
package = "gmp"
version = "dev-1"

-- `luarocks make` builds the checkout that it is run in.
source = { url = "git+file://." }

description = {
  summary = "Goroutines, channels, select and a netpoller for stock Lua 5.4 and 5.5",
  detailed = [[
    Go's concurrency model as a Lua module: cheap goroutines that share a Lua state, parallel ones
    that run on every core, and the channels, timers, locks and sockets that connect them.
  ]],
  license = "MIT",
  labels = { "concurrency", "threads", "coroutine", "network" },
}

supported_platforms = { "linux", "macosx", "freebsd", "windows", "mingw32" }

dependencies = { "lua >= 5.4, < 5.6", "lpeg >= 1.0" }

local libevent = { LIBEVENT = { header = "event2/thread.h", library = "event_pthreads" } }
local with_libevent = { variables = { CMAKE_PREFIX_PATH = "$(LIBEVENT_DIR)" } }

external_dependencies = { platforms = { macosx = libevent, freebsd = libevent } }

build = {
  type = "cmake",
  variables = {
    CMAKE_BUILD_TYPE = "RelWithDebInfo",
    CMAKE_INSTALL_PREFIX = "$(PREFIX)",
    GMP_LIBRARIES = "OFF",
    GMP_MODULE_DIR = "$(LIBDIR)",
    GMP_CORE = "ON", -- The rocks build in one folder, and CMake keeps the last one's options.
    GMP_TLS = "OFF",
    GMP_NATS = "OFF",
    GMP_HTTP = "OFF",
    GMP_TESTS = "OFF",
    LUA_INCLUDE_DIR = "$(LUA_INCDIR)",
  },
  platforms = {
    macosx = with_libevent,
    freebsd = with_libevent,
    windows = { variables = { LUA_LIBRARY = "$(LUA_LIBDIR)/$(LUALIB)" } },
  },
  copy_directories = { "docs", "examples" },
}
