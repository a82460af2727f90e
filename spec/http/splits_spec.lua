local gmp = require "gmp"
local serving = require "spec.support.serving"
local splits = require "spec.support.http_splits"

describe("a request that is split", function()
  it("has the same outcome, at whichever byte", function()
    for _, sample in ipairs(require "spec.support.http_samples") do
      local text, places, statuses = sample[1] .. serving.request "GET /next", {}, {}
      for i = 1, #text - 1 do
        places[i] = i
      end
      for status in splits.compare(text, places):gmatch "HTTP/1%.1 (%d+)" do
        table.insert(statuses, status)
      end
      assert.equal(sample[2], table.concat(statuses, " "), text)
    end
  end)

  it("is served over a socket too", function()
    local server <close> = serving.start(serving.echo)
    local text = serving.request("PUT /a?b", { "Transfer-Encoding: chunked" })
      .. "2\r\nhi\r\n0\r\n\r\n"
    local conn = server:dial()
    for place = 1, #text - 1 do
      conn:write(text:sub(1, place))
      gmp.sleep(0.001)
      conn:write(text:sub(place + 1))
      assert.equal("PUT /a?b hi", serving.reply(conn).body)
    end
  end)
end)
