rockspec_format = "3.0"
package = "gmp-nats"
version = "dev-1"

-- `luarocks make` builds the checkout that it is run in.
source = { url = "git+file://." }

description = {
  summary = "gmp's channels and work queues across machines, over NATS",
  detailed = [[
    The module gmp.nats: subscriptions and durable JetStream queues as ordinary channels, with values
    as MessagePack. It is built on the official C client and on msgpack-c.
  ]],
  license = "MIT",
  labels = { "concurrency", "network", "nats", "queue" },
}

supported_platforms = { "linux", "macosx", "freebsd" }

dependencies = { "lua >= 5.4, < 5.6", "gmp == dev-1" }

external_dependencies = {
  NATS = { header = "nats/nats.h" },
  MSGPACK = { header = "msgpack/pack.h" },
  OPENSSL = { header = "openssl/ssl.h" },
}

build = {
  type = "cmake",
  variables = {
    CMAKE_BUILD_TYPE = "RelWithDebInfo",
    CMAKE_INSTALL_PREFIX = "$(PREFIX)",
    GMP_MODULE_DIR = "$(LIBDIR)",
    GMP_CORE = "OFF",
    GMP_TLS = "OFF",
    GMP_NATS = "ON",
    GMP_HTTP = "OFF",
    GMP_TESTS = "OFF",
    LUA_INCLUDE_DIR = "$(LUA_INCDIR)",
    CMAKE_PREFIX_PATH = "$(NATS_DIR);$(MSGPACK_DIR);$(OPENSSL_DIR)",
  },
  copy_directories = {},
}
