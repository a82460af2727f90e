local gmp = require "gmp"
local http = require "gmp.http"
local json = require "dkjson"
local serving = require "spec.support.serving"

local MARKUP = "<script>x</script>"

describe("http.debug", function()
  local function start(options)
    return serving.start(http.router { ["GET /debug/*"] = http.debug() }, options)
  end

  it("links to its pages, under any prefix", function()
    local server <close> = start()
    assert.equal("./debug/", server:ask("GET /debug").headers.location)
    local index = server:ask "GET /debug/"
    for _, name in ipairs { "dump", "stats", "profile" } do
      assert.matches('href="' .. name .. '"', index.body, 1, true)
    end
    assert.equal(404, server:ask("GET /debug/other").status)
  end)

  it("shows every heap's goroutines as plain text, and the statistics as JSON", function()
    local pool <close> = gmp.pool { size = 2 }
    local server <close> = start { pool = pool }
    local _ <close> = gmp.task(function()
      gmp.name(MARKUP)
      gmp.sleep "1h"
    end)
    local dump = server:ask "GET /debug/dump"
    assert.matches(MARKUP, dump.body, 1, true)
    assert.equal("text/plain; charset=utf-8", dump.headers["content-type"])
    assert.equal("nosniff", dump.headers["x-content-type-options"])
    local stats = assert(json.decode(server:ask("GET /debug/stats").body))
    assert.is_true(stats.heaps >= 3 and stats.per_heap[1].memory > 0)
  end)

  it("draws a flame graph of what runs meanwhile, in which names stay text", function()
    local server <close> = start()
    local spin = "while true do for _ = 1, 1e5 do end require('gmp').yield() end"
    local _ <close> = gmp.task(assert(load(spin, "=" .. MARKUP)))
    local reply
    repeat -- On a busy machine a short profile may have no sample.
      reply = server:ask "GET /debug/profile?seconds=100ms"
    until reply.status ~= 200 or reply.body:find "&lt;script&gt;x"
    assert.same({ 200, "image/svg+xml" }, { reply.status, reply.headers["content-type"] })
    assert.not_matches(MARKUP, reply.body, 1, true)
    reply = server:ask "GET /debug/profile?seconds=0.01&format=folded"
    assert.equal("text/plain; charset=utf-8", reply.headers["content-type"])
  end)

  it("takes one profile at a time, and ends it when its client goes", function()
    local server <close> = start()
    local first = server:dial(serving.request "GET /debug/profile?seconds=300")
    repeat
      gmp.sleep(0.005)
    until gmp.dump():find "'sleep'\n[^\n]*debug%.lua"
    assert.equal(409, server:ask("GET /debug/profile?seconds=0.01").status)
    first:close()
    repeat
      gmp.sleep(0.01)
    until server:ask("GET /debug/profile?seconds=0.01").status == 200
    for _, query in ipairs { "seconds=0", "seconds=301", "seconds=soon", "format=png" } do
      assert.equal(400, server:ask("GET /debug/profile?" .. query).status)
    end
  end)
end)
