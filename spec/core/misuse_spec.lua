local certificates = require "spec.support.certificates"
local dir = require "pl.dir"
local path = require "pl.path"
local support = require "spec.support"

describe("a call with a wrong type, a closed object, NaN or an absurd size", function()
  for _, part in ipairs { "functions", "options", "methods" } do
    it("returns or raises a plain message, for all " .. part, function()
      local folder = support.build .. "/misuse-" .. part
      local server = support.has_tls and certificates.get "server" or {}
      dir.makepath(folder)
      finally(function()
        dir.rmtree(folder)
      end)
      local output = support.succeeded(support.execute({
        support.lua,
        path.abspath "spec/programs/misuse.lua",
        part,
        server.cert,
        server.key,
      }, {
        cwd = folder,
        env = { TMPDIR = folder, TMP = folder },
        timeout = 2 * support.timeout - 5,
      }))
      assert.matches("^%d+ calls\n$", output)
    end)
  end
end)
