local support = require "spec.support"

describe("a new heap", function()
  it("has the standard libraries whole", function()
    support.check [[
      local function inventory()
        local names = {}
        for _, library in ipairs { "_G", "coroutine", "debug", "io", "math", "os", "package",
                                   "string", "table", "utf8" } do
          for name in pairs(_G[library]) do names[#names + 1] = library .. "." .. name end
        end
        table.sort(names)
        return (table.concat(names, " "):gsub("_G.arg ", ""))
      end
      assert(gmp.offload(inventory) == inventory())
    ]]
  end)

  it("inherits package.path and cpath as they are at the time, through generations", function()
    support.check [[
      local function paths() return package.path .. package.cpath end
      assert(gmp.offload(paths) == paths())
      package.path = "first/?.lua"
      assert(gmp.offload(paths) == paths())
      package.cpath = "+c"
      assert(gmp.offload(gmp.offload, paths) == "first/?.lua+c")
      assert(gmp.offload(function()
        package.path = "second"
        return gmp.offload(paths)
      end) == "second+c")
    ]]
  end)

  it("inherits package.preload, and runs a loader only when it is required", function()
    support.check [[
      local function get(name) return require(name).value end
      package.preload.loud = function() error "loaded" end
      package.preload.one = function() return { value = 1 } end
      assert(gmp.offload(get, "one") == 1)
      package.preload.one = function() return { value = "new" } end
      assert(gmp.offload(get, "one") == "new")
      assert(gmp.offload(function()
        package.preload.two = function() return { value = 2 } end
        return gmp.offload(function() return get "one" .. get "two" end)
      end) == "new2")
      package.preload.one = nil
      assert(not pcall(gmp.offload, get, "one"))
    ]]
  end)

  it("inherits a loader that is written in C", function()
    support.check [[
      local library = package.searchpath("probe", package.cpath)
      package.preload.linked = package.loadlib(library, "luaopen_probe")
      assert(gmp.offload(function() return require("linked").call(math.abs, -1) end) == 1)
    ]]
  end)

  it("is told why a loader could not be inherited, only if it needs it", function()
    support.check [[
      local state = {}
      package.preload.stateful = function() return state end
      assert(gmp.offload(function() return true end))
      local _, message = pcall(gmp.offload, function() require "stateful" end)
      assert(message:find 'preload%["stateful"%].*captures the table .state.', message)
    ]]
  end)

  it("lacks what the host removed, even after the first spawn and in later generations", function()
    support.check [[
      gmp.offload(function() end)
      os.execute, dofile, string.dump, package.loadlib = nil
      io, package.loaded.io, debug = nil
      package.searchers[4], package.searchers[3] = nil
      local function check()
        assert(not (os.execute or dofile or ("").dump or package.loadlib or io or debug))
        assert(not pcall(require, "io") and not pcall(require, "probe"))
        assert(os.time and loadfile and require "debug" and require "spec.support.shapes")
      end
      gmp.offload(check)
      gmp.offload(gmp.offload, check)
    ]]
  end)

  it("lacks any one standard function that the host removed", function()
    support.check [[
      local offload, pairs, type, assert = gmp.offload, pairs, type, assert
      local function has(library, name) return _G[library][name] ~= nil end
      for _, library in pairs { "_G", "coroutine", "debug", "io", "math", "os", "package", "string",
                                "table", "utf8" } do
        local functions = {}
        for name, value in pairs(_G[library]) do
          functions[name] = type(value) == "function" and value or nil
        end
        for name, value in pairs(functions) do
          _G[library][name] = nil
          local present = offload(has, library, name)
          _G[library][name] = value
          assert(not present, name)
        end
      end
    ]]
  end)

  it("has a host's global C function only if the host's opener provides it", function()
    support.check [[
      local parcel = require "parcel"
      local function ask() return host_answer() end
      parcel.register_global()
      local _, message = pcall(gmp.offload, ask)
      assert(message:find "'host_answer'.*C function", message)
      parcel.set_opener()
      assert(gmp.offload(ask) == 42)
      assert(gmp.offload(gmp.offload, ask) == 42)
    ]]
  end)
end)
