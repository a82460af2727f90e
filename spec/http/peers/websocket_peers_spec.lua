-- gmp.websocket against Python's websockets, both ways, and against pages in Chromium.
local browser = require "spec.support.browser"
local certificates = require "spec.support.certificates"
local frames = require "spec.support.frames"
local gmp = require "gmp"
local net = require "gmp.net"
local sockets = require "spec.support.sockets"
local stage = require "spec.support.stage"
local support = require "spec.support"
local websocket = require "gmp.websocket"

local PYTHON, PEER =
  os.getenv "GMP_PYTHON" or "/usr/bin/python3", "spec/http/peers/websocket_peer.py"

--- An echo server that tells `ends` how each socket closed. It also has an empty page.
local function serve_echo(ends, tls)
  return frames.serve(function(request)
    if request.path == "/page" then
      return 200, "<!doctype html>", { ["Content-Type"] = "text/html" }
    end
    local ws = websocket.accept(request, { protocols = "echo" })
    while ws do
      local message, kind, code = ws:recv()
      if not message then
        return ends:send { code, ws:reason() }
      elseif message == "close" then
        ws:close(4002, "as asked")
      end
      ws:send(message, kind)
    end
  end, { tls = tls })
end

for scheme, is_secure in pairs { ws = false, wss = true } do
  describe("Python's websockets, over " .. scheme, function()
    local identity = is_secure and certificates.get "server" or {}
    local cafile = is_secure and certificates.get("ca").cert or nil

    it("is served", function()
      local ends = gmp.chan(9)
      local server <close> = serve_echo(ends, is_secure and identity or nil)
      stage.execute { PYTHON, PEER, "dial", server.url, cafile }
      assert.same({ { 4001, "done" }, { 1009 } }, { ends:recv(), (ends:recv()) })
    end)

    it("is dialed", function()
      local argv = { PYTHON, PEER, "serve", identity.cert, identity.key }
      local child <close> = assert(gmp.process.start(argv))
      local url = ("%s://127.0.0.1:%s/"):format(scheme, assert(child.stdout:read()))
      local options = { protocols = { "other", "echo" }, tls = { cafile = cafile } }
      local ws = assert(websocket.dial(url, options))
      assert.equal("echo", ws:protocol())
      for message, kind in pairs {
        [""] = "text",
        ["héllo 🙂"] = "text",
        [("é"):rep(70000)] = "text",
        [sockets.noise(3 << 20)] = "binary",
      } do
        assert(ws:send(message, kind))
        assert.same({ message, kind }, { ws:recv() })
      end
      ws:close(4001, "done")
      local other = assert(websocket.dial(url, options))
      other:send "close"
      assert.same({ nil, "closed", 4002 }, { other:recv() })
      assert.equal("as asked", other:reason())
      assert.same({ "closed 4001", "closed 4002" }, { child.stdout:read(), child.stdout:read() })
    end)
  end)
end

describe("a page in Chromium", function()
  local page

  lazy_setup(function()
    page = browser.start()
  end)

  lazy_teardown(function()
    local _ <close> = page
  end)

  local CONNECT = [[
    const ws = new WebSocket("%s/", ["echo"]);
    const next = (name) => new Promise((resolve) => ws.addEventListener(name, resolve));
    const closed = next("close").then((event) => `${event.code} ${event.reason} ${event.wasClean}`);
    await Promise.race([next("open"), closed]);
  ]]

  it("exchanges text and bytes, and closes cleanly from either side", function()
    local ends = gmp.chan(9)
    local server <close> = serve_echo(ends)
    page:open("http://" .. server.address .. "/page")
    assert.equal(
      "echo true true 4001  true",
      page:run(CONNECT:format(server.url) .. [[
      const text = "é🙂".repeat(100000);
      const bytes = Uint8Array.from({ length: 2 << 20 }, (_, i) => i % 251);
      ws.binaryType = "arraybuffer";
      ws.send(text);
      const sameText = (await next("message")).data === text;
      ws.send(bytes);
      const echo = new Uint8Array((await next("message")).data);
      const sameBytes = echo.length === bytes.length && echo.every((byte, i) => byte === bytes[i]);
      ws.close(4001, "done");
      return `${ws.protocol} ${sameText} ${sameBytes} ${await closed}`]])
    )
    assert.same({ 4001, "done" }, ends:recv())
    local asks = 'ws.send("close"); return await closed'
    assert.equal("4002 as asked true", page:run(CONNECT:format(server.url) .. asks))
  end)

  it("is refused when it comes from another site", function()
    local server <close> = serve_echo(gmp.chan(9))
    local other <close> = serve_echo(gmp.chan(9))
    page:open("http://" .. other.address .. "/page")
    assert.equal("1006  false", page:run(CONNECT:format(server.url) .. "return await closed"))
  end)

  it("chats with a terminal, and shows what people write as text", function()
    local argv = { support.lua, "examples/chat.lua", "127.0.0.1:0", "127.0.0.1:0" }
    local chat <close> = assert(gmp.process.start(argv))
    local terminal <close> = assert(net.dial("tcp", chat.stdout:read():match "%S+$"))
    terminal:write "/name <i>bob</i>\n/join tea\n"
    repeat
      local line = assert(terminal:read())
    until line:find "joined tea"
    page:open(chat.stdout:read():match "%S+$" .. "?name=ann&room=Tea")
    assert.equal("* ann joined tea", terminal:read())
    page:await "!document.getElementById('text').disabled"
    page:run "text.value = 'hello 🙂'; say.requestSubmit()"
    assert.equal("<ann> hello 🙂", terminal:read())
    local markup = "<img src=x onerror='document.title=1'> &amp;"
    terminal:write(markup, "\n")
    page:await "lines.textContent.includes('&amp;')"
    assert.same(
      { "<i>bob</i>" .. markup, 0, "gmp chat" },
      page:run [[
        const elements = lines.querySelectorAll("img, i");
        return [lines.lastChild.textContent, elements.length, document.title];]]
    )
  end)
end)
