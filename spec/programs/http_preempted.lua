-- Clients pipeline bodies of all sizes and leave at random. Handlers compute, sleep and stream
-- under the shortest slices. All connections share one buffer for reading, so a slip would show.
local gmp = require "gmp"
local serving = require "spec.support.serving"

gmp.config { preempt = "all", slice = 0.0001 }

local server <close> = serving.start(function(request)
  for _ = 1, math.random(100000) do
  end
  local manner = math.random(10)
  if manner == 1 then
    gmp.sleep(math.random() * 0.08) -- Some get a watcher.
  end
  local body = request:body()
  return 200,
    manner > 3 and body or function(write)
      write(body:sub(1, 3))
      gmp.yield()
      write(body:sub(4))
    end
end, { head_timeout = "10m", body_timeout = "10m", write_timeout = "10m" })

local function visit(name)
  local conn <close>, bodies = server:dial(), {}
  for i = 1, 15 do
    bodies[i] = ("%s:%d;"):format(name, i):rep(math.random(3) == 1 and math.random(20000) or 2)
  end
  local _ <close> = gmp.task(function()
    for _, body in ipairs(bodies) do
      conn:write(serving.request("POST /", nil, body))
    end
  end)
  for i = 1, math.random(#bodies) do
    assert(serving.reply(conn).body == bodies[i])
  end
end

local clients = gmp.group { limit = 50 }
for name = 1, 100 do
  clients:go(visit, name)
end
clients:wait()
