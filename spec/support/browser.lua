-- Headless Chromium, driven through its debugging port, which is a WebSocket on loopback.
local gmp = require "gmp"
local http = require "gmp.http"
local json = require "cjson"
local support = require "spec.support"
local websocket = require "gmp.websocket"

local browser = {}

local Page = {}
Page.__index = Page

--- Calls a method of the DevTools protocol, and returns its result.
function Page:call(method, params)
  self.id = self.id + 1
  assert(self.ws:send(json.encode { id = self.id, method = method, params = params }))
  while true do
    local message = json.decode((assert(self.ws:recv(support.timeout))))
    self.has_loaded = self.has_loaded or message.method == "Page.loadEventFired"
    if message.id == self.id then
      return assert(message.result, json.encode(message.error))
    end
  end
end

--- Runs the body of an async JavaScript function, and returns its result.
function Page:run(body)
  local expression = ("(async () => { %s })()"):format(body)
  local outcome = self:call(
    "Runtime.evaluate",
    { expression = expression, awaitPromise = true, returnByValue = true }
  )
  assert(not outcome.exceptionDetails, json.encode(outcome.exceptionDetails))
  return outcome.result.value
end

--- Waits until a JavaScript expression about the document is true.
function Page:await(condition)
  self:run(([[
    await new Promise((resolve) => {
      const check = () => (%s) && resolve();
      const changes = { subtree: true, childList: true, attributes: true };
      new MutationObserver(check).observe(document, changes);
      check();
    })]]):format(condition))
end

function Page:open(url)
  self.has_loaded = false
  self:call("Page.navigate", { url = url })
  while not self.has_loaded do
    self.has_loaded = assert(self.ws:recv(support.timeout)):find '"Page.loadEventFired"'
  end
end

function Page:__close()
  self.child:close()
  gmp.fs.remove(self.folder, { recursive = true })
end

--- Starts the browser. Returns its one page, as a `<close>` value.
function browser.start()
  local folder = assert(gmp.fs.tempdir())
  local argv = {
    os.getenv "GMP_CHROMIUM" or "chromium",
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--remote-debugging-port=0",
    "--user-data-dir=" .. folder,
    "about:blank",
  }
  if gmp.process.run({ "id", "-u" }).stdout == "0\n" then -- As root it does not start otherwise.
    table.insert(argv, 2, "--no-sandbox")
  end
  local child = assert(gmp.process.start(argv, { group = true }))
  local page = setmetatable({ child = child, folder = folder, id = 0 }, Page)
  local started, why = pcall(function()
    local address
    repeat
      address = assert(child.stderr:read()):match "^DevTools listening on ws://([^/]+)"
    until address
    local tab = assert(http.request { url = "http://" .. address .. "/json/new", method = "PUT" })
    page.ws = assert(websocket.dial(json.decode(tab.body).webSocketDebuggerUrl))
    page:call "Page.enable"
  end)
  if not started then
    page:__close()
    error(why, 0)
  end
  return page
end

return browser
