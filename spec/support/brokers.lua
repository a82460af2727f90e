-- Starts nats-server on loopback, for the specs, the soak and the benchmarks.
local gmp = require "gmp"

local brokers = {}

-- The server's process group ends when its input does, so it never outlives its starter.
local COMMAND = [[
  exec 3<&0
  { read -r _ <&3; kill -KILL 0; } >/dev/null 2>&1 &
  exec nats-server -c config]]

local Broker = {}
Broker.__index = Broker

-- By port: a UDP socket with its number, which keeps other specs from choosing it during a restart.
local claims = {}

-- A restart needs its port again, so it is one that the system never hands to a client.
local function free_port()
  local random <close> = assert(io.open("/dev/urandom", "rb"))
  while true do
    local port = 20000 + string.unpack("I2", random:read(2)) % 12000
    local claim = gmp.net.udp("127.0.0.1:" .. port)
    local listener <close> = claim and gmp.net.listen("tcp", "127.0.0.1:" .. port)
    if listener then
      claims[port] = claim
      return port
    end
  end
end

local function release_port(port)
  local _ <close> = claims[port]
  claims[port] = nil
end

--- Starts the server, again if it has been stopped, and waits until it takes clients.
function Broker:start()
  local options = { cwd = self.folder, group = true }
  self.child = assert(gmp.process.start({ "sh", "-c", COMMAND }, options))
  local log = ""
  repeat
    log = log .. (self.child.stderr:read "L" or error("nats-server did not start: " .. log))
  until log:find "Server is ready"
  return self
end

function Broker:signal(name)
  assert(self.child:kill(name))
end

--- Ends the server as a crash would, and waits for that.
function Broker:stop()
  self.child:close()
end

function Broker:close()
  self:stop()
  release_port(self.port)
  assert(gmp.fs.remove(self.folder, { recursive = true }))
end
Broker.__close = Broker.close

--- Writes the configuration, which the server reads when it starts and on SIGHUP.
function Broker:configure(config)
  local text = ('listen: "127.0.0.1:%d"\n%s\n'):format(self.port, config)
  assert(gmp.fs.write(self.folder .. "/config", text))
  return self
end

local function prepare(config)
  local self = setmetatable({ folder = assert(gmp.fs.tempdir()), port = free_port() }, Broker)
  self.url = "nats://127.0.0.1:" .. self.port
  return self:configure(config)
end

brokers.JETSTREAM = 'jetstream { store_dir: "store", max_file_store: 1GB }\n'
brokers.TLS = "tls { cert_file: %q, key_file: %q, timeout: 20 }\n"

--- One server, as a `<close>` value with its `url`. Without `config` it has JetStream.
---@param config? string
function brokers.start(config)
  return prepare(config or brokers.JETSTREAM):start()
end

local function start_nodes()
  local ports = { free_port(), free_port(), free_port() }
  local routes = ('"nats://127.0.0.1:%d", '):rep(3):format(table.unpack(ports))
  local config = 'server_name: n%d\ncluster { name: test, listen: "127.0.0.1:%d", routes: [%s] }'
  local nodes, urls = {}, {}
  for i, port in ipairs(ports) do
    nodes[i] = prepare(brokers.JETSTREAM .. config:format(i, port, routes)):start()
    urls[i] = nodes[i].url
  end
  nodes.url = table.concat(urls, ",")
  return setmetatable(nodes, {
    __close = function()
      for i, node in ipairs(nodes) do
        node:close()
        release_port(ports[i])
      end
    end,
  })
end

--- Three servers in a cluster, as a `<close>` list whose `url` names them all. Now and then the
--- first leader of nats-server 2.10.27 never admits one node, so such a cluster is made afresh.
function brokers.cluster()
  for _ = 1, 4 do
    local nodes = start_nodes()
    local nc = assert(gmp.nats.connect(nodes.url))
    local _, why = nc:queue("on.every.node", { timeout = 8 })
    nc:close()
    if not (why and why:find "no suitable peers") then
      return nodes
    end
    local _ <close> = nodes
  end
  error "the nodes do not form a cluster"
end

return brokers
