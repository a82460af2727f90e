rockspec_format = "3.0"
package = "gmp-http"
version = "dev-1"

-- `luarocks make` builds the checkout that it is run in.
source = { url = "git+file://." }

description = {
  summary = "HTTP and WebSocket for gmp",
  detailed = [[
    The modules gmp.http and gmp.websocket: an HTTP/1.1 server on llhttp, a client on libcurl, and
    both sides of WebSocket on wslay. To serve TLS, add the rock gmp-tls.
  ]],
  license = "MIT",
  labels = { "concurrency", "http", "network", "websocket" },
}

supported_platforms = { "linux" }

dependencies = { "lua >= 5.4, < 5.6", "gmp == dev-1", "lpeg >= 1.0" }

-- CMake finds llhttp, as a library or as Debian's sources, and libcurl.
external_dependencies = {
  WSLAY = { header = "wslay/wslay.h" },
  OPENSSL = { header = "openssl/ssl.h" },
}

build = {
  type = "cmake",
  variables = {
    CMAKE_BUILD_TYPE = "RelWithDebInfo",
    CMAKE_INSTALL_PREFIX = "$(PREFIX)",
    GMP_MODULE_DIR = "$(LIBDIR)",
    GMP_SCRIPT_DIR = "$(LUADIR)",
    GMP_CORE = "OFF",
    GMP_TLS = "OFF",
    GMP_NATS = "OFF",
    GMP_HTTP = "ON",
    GMP_TESTS = "OFF",
    LUA_INCLUDE_DIR = "$(LUA_INCDIR)",
    CMAKE_PREFIX_PATH = "$(WSLAY_DIR);$(OPENSSL_DIR)",
  },
  copy_directories = {},
}
