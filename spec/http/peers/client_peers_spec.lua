-- The client against Go's net/http and nginx, in HTTP/1.1 and HTTP/2.
local certificates = require "spec.support.certificates"
local gmp = require "gmp"
local http = require "gmp.http"
local nginx = require "spec.support.nginx"
local sockets = require "spec.support.sockets"
local support = require "spec.support"
local tablex = require "pl.tablex"

local identity, trusting = certificates.get "server", { cafile = certificates.get("ca").cert }

local function counted(lines)
  local list = {}
  for i = 1, lines do
    list[i] = ("%015d\n"):format(i)
  end
  return table.concat(list)
end

--- Calls `fn(i)` in `count` goroutines.
local function together(count, fn)
  local group = gmp.group()
  for i = 1, count do
    group:go(fn, i)
  end
  group:wait()
end

describe("the client, with Go's server", function()
  local child
  local urls, long = {}, counted(1 << 19)

  lazy_setup(function()
    local program = support.build .. "/client_server"
    local build = { "go", "build", "-o", program, "spec/http/peers/client_server.go" }
    support.succeeded(support.execute(build, { timeout = 110 }))
    child = assert(gmp.process.start { program, identity.cert, identity.key })
    urls["1.1"], urls["2"] = assert(child.stdout:read()), assert(child.stdout:read())
  end)

  lazy_teardown(function()
    child:close()
  end)

  for _, version in ipairs { "1.1", "2" } do
    local function request(target, options)
      return http.request(urls[version] .. target, tablex.update({ tls = trusting }, options or {}))
    end

    describe("in HTTP/" .. version, function()
      it("sends each method and its headers, on one connection", function()
        local peers = {}
        for _, method in ipairs { "GET", "HEAD", "POST", "DELETE" } do
          local response =
            assert(request("/echo", { method = method, headers = { ["X-Token"] = 7 } }))
          local headers = response.headers
          assert.same(
            { version, method, "7" },
            { response.version, headers["x-method"], headers["x-token"] }
          )
          peers[headers["x-peer"]] = true
        end
        assert.equal(1, tablex.size(peers))
      end)

      it("undoes gzip, and limits what comes of it", function()
        assert.is_true(assert(request "/gzip?lines=524288").body == long)
        assert.same(
          { nil, "too long" },
          { request("/gzip?lines=524288", { max_body = #long - 1 }) }
        )
      end)

      it("streams to a reader that waits, while other requests go on", function()
        for _, path in ipairs { "/count", "/gzip" } do
          local pieces = {}
          assert(request(path .. "?lines=524288", {
            on_data = function(piece)
              pieces[#pieces + 1] = piece
              if #pieces % 8 == 1 then
                assert.equal(200, assert(request "/echo?delay=100000").status)
              end
            end,
          }))
          assert.is_true(table.concat(pieces) == long)
        end
      end)

      it("takes many large replies at once", function()
        together(20, function(i)
          assert.is_true(
            assert(request("/count?lines=" .. i * 5000)).body == long:sub(1, i * 80000)
          )
        end)
      end)

      it("takes no reply that the server broke off for a whole one", function()
        together(30, function(i)
          for _ = 1, 20 do
            local path, lines = i % 2 == 0 and "/abort" or "/count", math.random(5000)
            local response = request(path .. "?lines=" .. lines)
            assert.equal(path == "/count" and lines * 16 or nil, response and #response.body)
          end
        end)
      end)

      it("takes a reply that comes before the body has been sent", function()
        for _, size in ipairs { 100, 60000, 3 << 20 } do
          local body = sockets.noise(size)
          for _ = 1, 10 do
            assert.equal(404, assert(request("/nowhere", { body = body })).status)
            assert.is_true(assert(request("/moved", { body = body })).body == body)
          end
        end
      end)

      it("tells the server of a cancellation", function()
        local held = gmp.task(request, "/hold")
        assert.equal("arrived", request("/event").body)
        held:close()
        assert.equal("canceled", request("/event").body)
      end)

      it("gives each of many requests its own reply, while others are canceled", function()
        together(30, function(i)
          for j = 1, 40 do
            local token, limit = i .. " " .. j, j % 4 == 0 and math.random() / 200 or math.huge
            local finished, response, why = gmp.timeout(
              limit,
              request,
              "/echo?delay=" .. math.random(3000),
              { headers = { ["X-Token"] = token } }
            )
            assert.is_true(not finished or assert(response, why).headers["x-token"] == token)
          end
        end)
      end)
    end)
  end
end)

for version, flags in pairs { ["1.1"] = "ssl", ["2"] = "ssl http2" } do
  describe("the client, with nginx in HTTP/" .. version, function()
    it("takes files, gzip, ranges and redirects, and outlasts each connection", function()
      local settings = [[
        init_worker_by_lua_block { io.stdout:write("ready\n") io.stdout:flush() }
        server {
          listen $address %s;
          ssl_certificate %s;
          ssl_certificate_key %s;
          keepalive_requests 25;
          gzip on;
          gzip_types text/plain;
          root %s;
          location = /old { return 301 /LICENSE; }
        }]]
      local root = require("pl.path").currentdir()
      local server <close> =
        nginx.prepare(settings:format(flags, identity.cert, identity.key, root))
      local child <close> = assert(gmp.process.start(server.argv))
      assert.equal("ready", child.stdout:read())
      local text = assert(gmp.fs.read "LICENSE")
      local function get(target, headers)
        return assert(
          http.request(
            "https://" .. server.address .. target,
            { tls = trusting, headers = headers }
          )
        )
      end
      local response = get "/old"
      assert.same({ 200, version, text }, { response.status, response.version, response.body })
      assert.matches("^W/", response.headers.etag) -- So nginx did compress it.
      assert.equal(304, get("/LICENSE", { ["If-None-Match"] = response.headers.etag }).status)
      assert.equal(
        text:sub(1, 3),
        get("/LICENSE", { Range = "bytes=0-2", ["Accept-Encoding"] = "identity" }).body
      )
      together(10, function()
        for _ = 1, 30 do
          assert.equal(text, get("/LICENSE").body)
        end
      end)
    end)
  end)
end
