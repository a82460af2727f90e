-- Starts Debian's nats-server on loopback, for the specs, the soak and the benchmarks.
local net = require "gmp.net"
local support = require "spec.support"
local utils = require "pl.utils"

local brokers = {}

local LIFETIME = 1200 -- Seconds, after which a server that was left behind ends by itself.

local Broker = {}
Broker.__index = Broker

local taken = {}

-- A restart needs its port again, so it is one that the system never hands to a client.
local function free_port()
  local random <close> = assert(io.open("/dev/urandom", "rb"))
  while true do
    local port = 20000 + string.unpack("I2", random:read(2)) % 12000
    local listener <close> = not taken[port] and net.listen("tcp", "127.0.0.1:" .. port)
    if listener then
      taken[port] = true
      return port
    end
  end
end

--- Starts the server, again if it has been stopped, and waits until it takes clients.
function Broker:start()
  -- The log goes on to a file, so that the server never waits for a reader.
  local command = [[
    exec 2>/dev/null; cd %s; PATH=$PATH:/usr/sbin
    timeout -s KILL %d nats-server -c config -P pid 2>&1 </dev/null | tee -a log |
      { grep -m 1 "Server is ready"; exec cat >/dev/null; } ]]
  self.output = assert(io.popen(command:format(utils.quote_arg(self.folder), LIFETIME)))
  if not self.output:read "l" then
    error("nats-server did not start: " .. utils.readfile(self.folder .. "/log"))
  end
  self.pid = assert(math.tointeger(utils.readfile(self.folder .. "/pid")))
  return self
end

function Broker:signal(name)
  assert(os.execute(("kill -%s %d"):format(name, self.pid)))
end

--- Ends the server, by default as a crash would, and waits for that.
function Broker:stop(signal)
  if self.pid then
    self:signal(signal or "KILL")
    self.output:close()
    self.pid = nil
  end
end

function Broker:close()
  self:stop()
  os.execute("rm -r " .. utils.quote_arg(self.folder))
end
Broker.__close = Broker.close

local function prepare(config)
  local made = support.succeeded(support.execute { "mktemp", "-d", "-t", "gmp-nats.XXXXXX" })
  local self = setmetatable({ folder = made:match "[^\n]+", port = free_port() }, Broker)
  self.url = "nats://127.0.0.1:" .. self.port
  local text = ('listen: "127.0.0.1:%d"\n%s\n'):format(self.port, config)
  assert(utils.writefile(self.folder .. "/config", text))
  return self
end

brokers.JETSTREAM = 'jetstream { store_dir: "store", max_file_store: 1GB }\n'

--- One server, as a `<close>` value with its `url`. Without `config` it has JetStream.
---@param config? string
function brokers.start(config)
  return prepare(config or brokers.JETSTREAM):start()
end

--- Three servers in a cluster, as a `<close>` list whose `url` names them all.
function brokers.cluster()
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
      for _, node in ipairs(nodes) do
        node:close()
      end
    end,
  })
end

return brokers
