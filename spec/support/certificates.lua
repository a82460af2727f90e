-- Certificates for the TLS specs and benchmarks, made afresh in the build folder on first use.
local support = require "spec.support"

local certificates = {}

local made = {}
local folder

-- Each Lua state has its own, or a child process would replace its parent's authority.
local function make_folder()
  local parent = support.build .. "/certificates"
  require("pl.dir").makepath(parent)
  return support.succeeded(support.execute { "mktemp", "-d", parent .. "/XXXXXX" }):match "[^\n]+"
end

local recipes = {
  ca = { subject = "/CN=Test CA" },
  stranger = { subject = "/CN=localhost", names = "DNS:localhost" },
  server = { subject = "/CN=server", names = "DNS:localhost,IP:127.0.0.1", issuer = "ca" },
  other = { subject = "/CN=other", names = "DNS:other.test,DNS:*.wild.test", issuer = "ca" },
  client = { subject = "/O=Example/CN=alice", names = "DNS:alice.test", issuer = "ca" },
  locked = { subject = "/CN=locked", names = "DNS:localhost", issuer = "ca", password = "sesame" },
}

local function make(name)
  folder = folder or make_folder()
  local recipe, stem = recipes[name], folder .. "/" .. name
  local argv = { "openssl", "req", "-x509", "-days", "2", "-subj", recipe.subject }
  local function add(...)
    table.move({ ... }, 1, select("#", ...), #argv + 1, argv)
  end
  add("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256")
  add("-keyout", stem .. ".key", "-out", stem .. ".pem")
  add(table.unpack(recipe.password and { "-passout", "pass:" .. recipe.password } or { "-noenc" }))
  if recipe.names then
    add("-addext", "subjectAltName=" .. recipe.names)
  end
  if recipe.issuer then
    local issuer = certificates.get(recipe.issuer)
    add("-CA", issuer.cert, "-CAkey", issuer.key, "-addext", "basicConstraints=CA:false")
  end
  local result = support.execute(argv)
  assert(result.status == 0, result.stderr)
  return { cert = stem .. ".pem", key = stem .. ".key" }
end

--- The paths of a certificate and its key, as a new table with the fields of `extra` added.
function certificates.get(name, extra)
  made[name] = made[name] or make(name)
  return require("pl.tablex").merge(made[name], extra or {}, true)
end

--- Options for a client that trusts the test authority, with the fields of `extra` added.
function certificates.trusting(extra)
  local options = { host = "localhost", cafile = certificates.get("ca").cert }
  return require("pl.tablex").update(options, extra or {})
end

--- Shakes hands over a pair of connections, and returns them.
function certificates.secure(near, far)
  local gmp, tls = require "gmp", require "gmp.tls"
  local server = gmp.task(tls.server, far, certificates.get "server")
  return assert(tls.client(near, certificates.trusting())), assert(server:wait())
end

return certificates
