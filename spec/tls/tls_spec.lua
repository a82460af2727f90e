-- The handshake, and what is particular to TLS. conn_spec.lua covers the methods.
local certificates = require "spec.support.certificates"
local gmp = require "gmp"
local net = require "gmp.net"
local sockets = require "spec.support.sockets"
local support = require "spec.support"
local tls = require "gmp.tls"
local utils = require "pl.utils"

local get, trusting = certificates.get, certificates.trusting

--- Returns what each side's handshake returned, as two lists.
local function shake(client_options, server_options)
  local near, far = sockets.pair()
  local server = gmp.task(tls.server, far, server_options or get "server")
  return { tls.client(near, client_options) }, { server:wait() }
end

local function fails(result, why)
  assert.is_nil(result[1])
  assert.matches(why, result[2], 1, true)
end

--- Runs a program on another thread, so that this heap goes on serving.
local function execute(argv, options)
  return gmp.offload(function(...)
    return require("spec.support").execute(...)
  end, argv, options)
end

describe("a TLS client", function()
  it("accepts the right name or address, however it is written", function()
    for _, host in ipairs { "localhost", "LOCALHOST.", "127.0.0.1", "localhost:443" } do
      local client, server = shake(trusting { host = host })
      assert.equal("CN=server", tls.info(assert(table.unpack(client))).subject)
      assert.equal("TLSv1.3", tls.info(server[1]).version)
    end
  end)

  it("refuses another name or address", function()
    fails(shake(trusting { host = "other.test" }), "hostname mismatch")
    fails(shake(trusting { host = "server" }), "hostname mismatch")
    fails(shake(trusting { host = "127.0.0.2" }), "IP address mismatch")
  end)

  it("refuses an unknown authority, and tells the server", function()
    local client, server = shake(trusting(), get "stranger")
    fails(client, "certificate verify failed: self-signed certificate")
    fails(server, "unknown ca")
    fails(shake { host = "localhost" }, "unable to get local issuer certificate")
  end)

  it("trusts anyone only when told to", function()
    assert.is_truthy(shake({ verify = false }, get "stranger")[1])
  end)

  it("times out on a silent server, and closes the connection", function()
    local near, far <close> = sockets.pair()
    assert.same({ nil, "timeout" }, { tls.client(near, trusting { timeout = "5ms" }) })
    assert.same({ nil, "closed" }, { near:read() })
    assert.is_truthy(far:read "a")
  end)

  it("reports a server that does not speak TLS", function()
    local near, far <close> = sockets.pair()
    far:write "HTTP/1.1 400 Bad Request\r\n\r\n"
    fails({ tls.client(near, trusting()) }, "tls: wrong version number")
  end)

  it("talks to openssl s_server", function()
    local address, identity = sockets.vacant(), get "server"
    local command = "openssl s_server -rev -naccept 1 -alpn h2 -accept %s -cert %s -key %s 2>&1"
    local server <close> =
      assert(io.popen("timeout 20 " .. command:format(address, identity.cert, identity.key)))
    repeat
      local line = assert(server:read(), "s_server did not start")
    until line == "ACCEPT"
    local conn <close> =
      assert(tls.client(assert(net.dial("tcp", address)), trusting { alpn = "h2" }))
    conn:write "stressed\n"
    assert.same({ "desserts", "h2" }, { conn:read(), tls.info(conn).alpn })
  end)
end)

describe("a TLS server", function()
  it("picks a certificate by the server name", function()
    local options =
      get("server", { hosts = { ["Other.test"] = get "other", ["*.wild.test"] = get "other" } })
    for host, subject in pairs {
      localhost = "CN=server",
      ["other.test"] = "CN=other",
      ["a.wild.test"] = "CN=other",
    } do
      local client, server = shake(trusting { host = host }, options)
      assert.same({ subject, host }, { tls.info(client[1]).subject, tls.info(server[1]).host })
    end
  end)

  it("picks its favourite of the client's protocols", function()
    local options = get("server", { alpn = { "h2", "http/1.1" } })
    assert.equal("h2", tls.info(shake(trusting { alpn = { "http/1.1", "h2" } }, options)[1]).alpn)
    assert.is_nil(tls.info(shake(trusting(), options)[1]).alpn)
    fails(shake(trusting { alpn = "imap" }, options), "no application protocol")
  end)

  it("requires a client's certificate once it has a cafile", function()
    local options = get("server", { cafile = get("ca").cert })
    local _, server = shake(trusting(get "client"), options)
    assert.equal("CN=alice,O=Example", tls.info(server[1]).subject)
    fails(select(2, shake(trusting(), options)), "peer did not return a certificate")
    fails(select(2, shake(trusting(get "stranger"), options)), "certificate verify failed")
    options.verify = "optional"
    assert.is_nil(tls.info(select(2, shake(trusting(), options))[1]).subject)
  end)

  it("says which file it cannot load, and why", function()
    local function cannot(why, options)
      local _ <close>, far = sockets.pair()
      fails({ tls.server(far, options) }, why)
    end
    cannot("certificate /no/such.pem: No such file", { cert = "/no/such.pem" })
    cannot("it holds no PEM certificate", { cert = get("server").key })
    cannot("key values mismatch", get("server", { key = get("other").key }))
    cannot("needs the option 'password'", get "locked")
    cannot("the password is wrong", get("locked", { password = "guess" }))
    assert.is_truthy(shake(trusting(), get("locked", { password = "sesame" }))[1])
  end)

  it("takes up a renewed certificate", function()
    local function bundle(name)
      return (utils.readfile(get(name).cert) .. utils.readfile(get(name).key)):gsub("\n", "\r\n")
    end
    local file <close> = support.temporary((bundle "stranger"))
    fails(shake(trusting(), { cert = file.path }), "self-signed")
    utils.writefile(file.path, (bundle "server"))
    assert.is_truthy(shake(trusting(), { cert = file.path })[1])
  end)

  describe("in a pool", function()
    local listener, server, pool

    lazy_setup(function()
      listener, pool = assert(net.listen("tcp", "127.0.0.1:0")), gmp.pool { size = 2 }
      server = gmp.task(net.serve, listener, function(conn, options)
        if gmp.tls.server(conn, options) and conn:read_until "\r\n\r\n" then
          local info = gmp.tls.info(conn)
          conn:write("HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n", info.version, " ", info.alpn)
        end
      end, { pool = pool, args = { get("server", { alpn = "http/1.1" }) } })
    end)

    lazy_teardown(function()
      listener:close()
      server:wait()
      pool:close()
    end)

    it("serves curl", function()
      for _, version in ipairs { "1.2", "1.3" } do
        local argv = { "curl", "-qsS", "--noproxy", "*", "--cacert", get("ca").cert }
        local result =
          execute(argv, { args = { "--tls-max", version, "https://" .. listener:addr() } })
        assert.equal(("TLSv%s http/1.1"):format(version), support.succeeded(result))
      end
    end)

    it("refuses TLS 1.1", function()
      local argv = { "openssl", "s_client", "-tls1_1", "-cipher", "ALL@SECLEVEL=0" }
      local result = execute(argv, { args = { "-connect", listener:addr() } })
      assert.matches("alert protocol version", result.stderr)
    end)
  end)
end)

describe("a TLS connection", function()
  it("reports a truncated stream, and keeps what came before", function()
    local client, server = certificates.secure(sockets.pair())
    server:write "half"
    assert(require("system_calls").shut_down(server:fd()))
    fails({ client:read "a" }, "tls: truncated stream")
    assert.equal("half", client:recv())
    fails({ client:recv() }, "tls: truncated stream")
  end)

  it("delivers all that was written just before a close", function()
    local client, server = certificates.secure(sockets.pair())
    local data = sockets.noise(1 << 20)
    local reader = gmp.task(server.read, server, "a")
    assert(client:write(data))
    client:close()
    assert.is_true(reader:wait() == data)
  end)

  it("delivers what a client wrote and closed before the server finished its handshake", function()
    for _, unix in ipairs { false, true } do
      local name = sockets.unix_address()
      local near, far = sockets.pair(nil, unix and "unix" or nil, unix and name or nil)
      local data = sockets.noise(unix and 1000 or 300000)
      local server = gmp.task(function()
        local conn <close> = assert(tls.server(far, get "server"))
        return assert(conn:read "a")
      end)
      assert(assert(tls.client(near, trusting())):write(data))
      near:close()
      assert.is_true(server:wait() == data)
    end
  end)

  for case, promise in pairs {
    write = "lets a write wait for",
    both = "wakes a write once a reader has taken",
    close = "ends properly after a close, given",
  } do
    it(promise .. " the rest of a session ticket", function()
      support.succeeded(execute { support.lua, "spec/programs/split_ticket.lua", case })
    end)
  end

  it("tells a peer at once that it will not renegotiate", function()
    local listener <close> = assert(net.listen("tcp", "127.0.0.1:0"))
    local client <close> =
      assert(gmp.process.start { "openssl", "s_client", "-tls1_2", "-connect", listener:addr() })
    local conn <close> = assert(tls.server(listener:accept(), get "server"))
    local reader = gmp.task(conn.read, conn)
    client.stdin:write "R\n"
    assert.matches("no renegotiation", client.stderr:read "a")
    assert.is_nil((reader:wait()))
  end)

  it("ends properly even if it is closed while the peer is not reading", function()
    local client, server = certificates.secure(sockets.pair(sockets.narrow))
    local data = sockets.noise(1 << 20)
    client:settimeout(0)
    local _, reason, count = client:write(data)
    assert.equal("timeout", reason)
    client:close()
    assert.is_true(assert(server:read "a") == data:sub(1, count))
  end)

  it("leaves nothing behind if the state closes meanwhile", function()
    support.check [[
      local sockets = require "spec.support.sockets"
      local certificates = require "spec.support.certificates"
      local client, server = certificates.secure(sockets.pair(sockets.narrow))
      client:settimeout(0)
      server:settimeout(0)
      assert(not client:write(sockets.noise(1 << 20)) and not server:write(sockets.noise(1 << 20)))
      client:close()
    ]]
  end)

  it("can begin after plain text, even if the handshake was read ahead", function()
    local near, far = sockets.pair()
    local inner, outer = sockets.pair()
    local client = gmp.task(tls.client, inner, trusting())
    near:write("STARTTLS\r\n", outer:recv()) -- A relay joins the line and the client's hello.
    local relay <close> = gmp.group()
    for from, to in pairs { [near] = outer, [outer] = near } do
      relay:go(function()
        repeat
          local data = from:recv()
        until not (data and to:write(data))
      end)
    end
    assert.equal("STARTTLS", far:read())
    assert(tls.server(far, get "server")):write "secret\n"
    assert.equal("secret", client:wait():read())
    relay:cancel()
  end)

  it("never takes earlier plain text for encrypted data", function()
    local near <close>, far = sockets.pair()
    near:write "STARTTLS\r\nDELETE everything\r\n"
    assert.equal("STARTTLS", far:read())
    fails({ tls.server(far, get "server") }, "tls: ")
  end)
end)

describe("gmp.tls", function()
  it("leaves OpenSSL usable at exit, when other heaps may be inside it", function()
    local source = [[
      require("exit_handler").check_openssl()
      local near = require("spec.support.sockets").pair()
      assert(not require("gmp.tls").client(near, { host = "a", verify = false, timeout = "1ms" }))
      os.exit(0)]]
    assert.equal("usable\n", support.check(source))
  end)

  it("checks a server's options and files without a connection", function()
    assert.is_true(tls.check(certificates.get "server"))
    assert.matches("/no/such.pem", select(2, tls.check { cert = "/no/such.pem" }), 1, true)
    assert.matches("#1 to 'check' %(option 'cert' is missing", select(2, pcall(tls.check, {})))
  end)

  it("names a bad argument", function()
    local near <close>, _ = sockets.pair()
    local function refuses(why, ...)
      assert.matches(why, select(2, pcall(...)), 1, true)
    end
    refuses("gmp.conn expected", tls.client, "localhost:443", trusting())
    refuses("option 'host' is missing", tls.client, near)
    refuses("unknown option 'hostname'", tls.client, near, { hostname = "localhost" })
    refuses("option 'cert' is missing", tls.server, near, {})
    refuses("not PEM text", tls.server, near, { cert = utils.readfile(get("server").cert) })
    refuses("give 'cafile'", tls.server, near, get("server", { verify = true }))
    refuses("'min_version' must be", tls.client, near, trusting { min_version = "1.0" })
    refuses("'alpn' must be a list", tls.client, near, trusting { alpn = "h2,http/1.1" })
    refuses("uses TLS already", tls.client, shake(trusting())[1], trusting())
    assert.is_nil(tls.info(near))
  end)
end)
