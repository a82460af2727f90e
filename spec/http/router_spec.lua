local gmp = require "gmp"
local http = require "gmp.http"
local serving = require "spec.support.serving"

--- A router whose handlers answer with their route and their params.
local function router_of(...)
  local routes = {}
  for _, key in ipairs { ... } do
    routes[key] = function(request)
      local words = {}
      for name, value in pairs(request.params) do
        table.insert(words, name .. "=" .. value)
      end
      table.sort(words)
      return 200, table.concat({ key, table.unpack(words) }, " "), { Route = key }
    end
  end
  return http.router(routes)
end

describe("http.router", function()
  it("picks the most specific route and fills params, in one heap or on a pool", function()
    local router = router_of(
      "GET /",
      "GET /*",
      "GET /users/me",
      "GET /users/:id",
      "GET /users/:id/posts/:post",
      "GET /users/*",
      "GET /:section/me/posts/1",
      "GET /café 100%"
    )
    local pool <close> = gmp.pool { size = 2 }
    for _, options in ipairs { {}, { pool = pool } } do
      local server <close> = serving.start(router, options)
      for path, body in pairs {
        ["/"] = "GET /",
        ["/other/x"] = "GET /* *=other/x",
        ["/users/me?a=b"] = "GET /users/me",
        ["/users/%6De"] = "GET /users/me",
        ["/users/7"] = "GET /users/:id id=7",
        ["/users/a%2Fb%2525%20"] = "GET /users/:id id=a/b%25 ",
        ["/users%2Fme"] = "GET /* *=users/me",
        ["/users/me/posts/1"] = "GET /users/:id/posts/:post id=me post=1",
        ["/teams/me/posts/1"] = "GET /:section/me/posts/1 section=teams",
        ["/users/7/"] = "GET /users/* *=7/",
        ["/users/"] = "GET /users/* *=",
        ["/users"] = "GET /users/* *=",
        ["/usersx"] = "GET /* *=usersx",
        ["/caf%C3%A9%20100%25"] = "GET /café 100%",
      } do
        assert.equal(body, server:ask("GET " .. path).body, path)
      end
    end
  end)

  it("answers 404, 405 and HEAD", function()
    local server <close> = serving.start(
      router_of("GET /a/:x", " delete  /a/b ", "GET /h", "HEAD /h", "/any", "PUT /any")
    )
    assert.equal(404, server:ask("GET /b").status)
    assert.equal(404, server:ask("GET /a/").status)
    local refused = server:ask "POST /a/b"
    assert.same({ 405, "DELETE, GET, HEAD" }, { refused.status, refused.headers.allow })
    assert.equal("GET /a/:x x=b", server:ask("GET /a/b").body)
    local head = server:ask "HEAD /a/b"
    assert.same({ "GET /a/:x", "13" }, { head.headers.route, head.headers["content-length"] })
    assert.equal("HEAD /h", server:ask("HEAD /h").headers.route)
    assert.same(
      { "/any", "PUT /any" },
      { server:ask("PATCH /any").body, server:ask("PUT /any").body }
    )
  end)

  it("follows a path that has been assigned, and takes a table for a request", function()
    local inner = router_of "GET /items/:id"
    local server <close> = serving.start(http.router {
      ["/api/*"] = function(request)
        request.path = "/" .. request.params["*"]
        return inner(request)
      end,
    })
    assert.equal("GET /items/:id id=%41", server:ask("GET /api/items/%2541").body)
    assert.equal("GET /items/:id id=2", (select(2, inner { method = "GET", path = "/items/2" })))
  end)

  it("passes further arguments on, and copes with thousands of routes", function()
    local routes = {}
    for i = 1, 3000 do
      routes[("GET /%d/:id"):format(i)] = function(_, word)
        return 200, word .. i
      end
    end
    local server <close> = serving.start(http.router(routes), { args = { "route " } })
    assert.equal("route 2999", server:ask("GET /2999/x").body)
  end)

  it("refuses a bad route, and says why", function()
    for key, message in pairs {
      ["GET users"] = "a method and a path",
      ["GET/users"] = "a method and a path",
      ["GTE /"] = "there is no method GTE",
      ["GET /*/a"] = "the whole of the last segment",
      ["GET /*.png"] = "the whole of the last segment",
      ["GET /:"] = "a :name must be",
      ["GET /:a.json"] = "a :name must be",
      ["GET /:a/:a"] = "two parameters",
      ["GET /{id}"] = "as :name",
      ["GET /a?b=1"] = "no query",
    } do
      serving.blames(function()
        http.router { [key] = print }
      end, "bad argument #1 to 'router' .*" .. message)
    end
    assert.matches("match the same requests", select(2, pcall(router_of, "GET /:a", "get /:b")))
    assert.matches("function expected", select(2, pcall(http.router, { ["GET /"] = "text" })))
    assert.matches("table expected", select(2, pcall(http.router)))
  end)
end)
