local gmp = require "gmp"
local support = require "spec.support"

for _, place in ipairs { "script", "module" } do
  describe("defined in a " .. place .. ",", function()
    local function run(name, system)
      support.program("class_styles/" .. name, { args = { place, system } })
    end

    it("classes with a separate dictionary for instances cross, and come back", function()
      run("inheritance", "dictionary")
    end)

    it("classes that are their subclasses' metatables cross, and come back", function()
      run("inheritance", "prototype")
    end)

    it("records without an __index field cross, and come back", function()
      run "records"
    end)

    it("objects made of closures cross as they are now", function()
      run "closures"
    end)

    it("a constructor that the receiver never calls causes no refusal", function()
      run "constructors"
    end)

    it("a searcher whose loaders are closures serves other heaps", function()
      run "searcher"
    end)
  end)
end

describe("a function that crosses", function()
  it("may capture a table of nothing but gmp objects", function()
    local shared = { hits = gmp.atomic(), results = gmp.chan(2) }
    local function work(n)
      shared.hits:add()
      shared.results:send(n)
    end
    local pool <close> = gmp.pool { size = 1 }
    gmp.offload(work, 1)
    pool:run(work, 2)
    assert.same({ 2, 1, 2 }, { shared.hits:load(), shared.results:recv(), (shared.results:recv()) })
  end)

  it("sees such a table as it is now", function()
    local outputs = { gmp.chan(1) }
    local function send_to_last()
      outputs[#outputs]:send(#outputs)
    end
    local pool <close> = gmp.pool { size = 1 }
    pool:run(send_to_last)
    assert.equal(1, outputs[1]:recv())
    outputs[2] = gmp.chan(1)
    pool:run(send_to_last)
    assert.same({ 0, 1 }, { #outputs[1], #outputs[2] })
  end)

  it("may take an argument whose own closure captures it", function()
    local node = { size = 1 }
    function node.me()
      return node
    end
    local function inspect(given)
      return given.me() == given, given.me().size
    end
    local pool <close> = gmp.pool { size = 1 }
    assert.same({ true, 1 }, { pool:run(inspect, node) })
    node.size = 2
    assert.same({ true, 2 }, { pool:run(inspect, node) })
  end)
end)
