local support = require "spec.support"

local prelude = "local in_child = require('system_calls').in_child; "

describe("the child of a fork #posix", function()
  it("may use a gmp that was only required, as may its parent and its own child", function()
    local output = support.check(prelude .. [[
      local fs, net, process = gmp.fs, gmp.net, gmp.process
      local function use(name)
        assert(not gmp.timeout(0.01, function() while true do end end))
        local listener <close> = assert(net.listen("tcp", "127.0.0.1:0"))
        gmp.go(function() net.dial("tcp", listener:addr()):write(name, "\n") end)
        assert(gmp.offload(string.upper, name) == name:upper())
        assert(process.run({ "true" }).status == 0)
        fs.stdout:write(listener:accept():read "L")
      end
      assert(in_child(function()
        assert(in_child(function() use "grandchild" end))
        use "child"
        assert(in_child(function() assert(select(2, pcall(use, "late")):find "fork") end))
      end))
      use "parent"
    ]])
    assert.equal("grandchild\nchild\nparent\n", output)
  end)

  it("may begin with any call, or close the state without one #linux", function()
    support.check(prelude .. [[
      local open = #require("pl.dir").getallfiles "/proc/self/fdinfo"
      for _, first in ipairs { gmp.step, gmp.yield, gmp.pollfd, gmp.stats, gmp.dump, os.time } do
        assert(in_child(function()
          first()
          assert(first == gmp.pollfd or #require("pl.dir").getallfiles "/proc/self/fdinfo" <= open)
          os.exit(0, true)
        end))
      end
    ]])
  end)

  it("is refused once its parent has started, awaited or listened for anything", function()
    for _, use in ipairs {
      "gmp.go(type, 1)",
      "gmp.sleep(0.001)",
      [[local n = gmp.atomic()
        gmp.spawn(function() while true do n:store(1) end end)
        repeat until n:load() > 0]],
      "gmp.pollfd()",
      "gmp.signal.notify 'USR1'",
      "gmp.dump_on 'USR1'",
    } do
      support.check(prelude .. use .. [[; assert(in_child(function()
        assert(select(2, pcall(gmp.sleep, 0.001)):find "child of a fork")
      end))]])
    end
  end)

  it("is refused in another heap too", function()
    support.check [[gmp.offload(function()
      assert(require("system_calls").in_child(function()
        assert(select(2, pcall(gmp.sleep, 0.001)):find "child of a fork")
      end))
    end)]]
  end)

  it("waits for no lock that a lost thread held", function()
    support.program "forks_under_load"
  end)
end)
