local gmp = require "gmp"
local http = require "gmp.http"
local measure = require "measure"

local url, workers = arg[1], math.tointeger(arg[2] or 50)

local function work(count)
  for i = 1, count do
    local id = tostring(i)
    local response = assert(http.request {
      url = url,
      headers = {
        ["User-Agent"] = "bench/1.0",
        ["Accept"] = "application/json",
        ["Accept-Language"] = "en",
        ["Authorization"] = "Bearer 0123456789abcdef",
        ["X-Request-Id"] = id,
      },
    })
    assert(response.status == 200 and response.body == id)
    assert(response.headers["content-type"] == "text/plain")
  end
end

local function run(count)
  local group = gmp.group()
  for _ = 1, workers do
    group:go(work, count)
  end
  group:wait()
end

run(2)
local count, start = measure.scaled(100000 // workers), os.clock()
run(count)
print((os.clock() - start) * 1e9 / (count * workers))
