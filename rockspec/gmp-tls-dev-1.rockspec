rockspec_format = "3.0"
package = "gmp-tls"
version = "dev-1"

-- `luarocks make` builds the checkout that it is run in.
source = { url = "git+file://." }

description = {
  summary = "TLS for gmp's connections, on OpenSSL",
  detailed = [[
    Makes gmp.tls work: clients and servers with SNI, ALPN and client certificates, whose handshakes,
    reads and writes block only the calling goroutine.
  ]],
  license = "MIT",
  labels = { "concurrency", "network", "ssl" },
}

supported_platforms = { "linux", "macosx", "freebsd" }

dependencies = { "lua >= 5.4, < 5.6", "gmp == dev-1" }

external_dependencies = { OPENSSL = { header = "openssl/ssl.h" } }

build = {
  type = "cmake",
  variables = {
    CMAKE_BUILD_TYPE = "RelWithDebInfo",
    CMAKE_INSTALL_PREFIX = "$(PREFIX)",
    GMP_MODULE_DIR = "$(LIBDIR)",
    GMP_CORE = "OFF",
    GMP_TLS = "ON",
    GMP_NATS = "OFF",
    GMP_HTTP = "OFF",
    GMP_TESTS = "OFF",
    LUA_INCLUDE_DIR = "$(LUA_INCDIR)",
    OPENSSL_ROOT_DIR = "$(OPENSSL_DIR)",
  },
  copy_directories = {},
}
