local support = require "spec.support"

local PROGRAMS = {
  "argparse",
  "cjson",
  "dkjson",
  "lpeg",
  "luasocket",
  "penlight_classes",
  "penlight_containers",
  "penlight_text",
}

describe("ordinary use of a library gives the same answers in other heaps:", function()
  for _, name in ipairs(PROGRAMS) do
    it(name .. ", required before gmp", function()
      support.program("libraries/" .. name)
    end)

    it(name .. ", required after gmp", function()
      support.program("libraries/" .. name, { env = { LUA_INIT = "require 'gmp'" } })
    end)
  end
end)
