-- Runs the programs in the documentation. Their `-->` comments are what they must print.
local dir = require "pl.dir"
local support = require "spec.support"
local utils = require "pl.utils"

local PAGES = {
  "README.md",
  "docs/guide.md",
  "docs/embedding.md",
  "docs/from-go.md",
  "docs/games.md",
  "docs/http.md",
  "docs/http-client.md",
  "docs/sandbox.md",
  "docs/services.md",
  "docs/shared.md",
  "docs/websocket.md",
}

for _, page in ipairs(PAGES) do
  describe(page, function()
    local number = 0
    for source in assert(utils.readfile(page)):gmatch "```lua\n(.-)```" do
      number = number + 1
      local tag = source:find 'require "luv"' and " #posix" or "" -- Its loop waits on descriptors.
      local check = source:find '"gmp.http"' and not support.has_http and pending or it
      check(("program %d prints what it says%s"):format(number, tag), function()
        local expected = {}
        for line in source:gmatch "%-%-> ([^\n]*\n)" do
          expected[#expected + 1] = line
        end
        local script <close> = support.temporary(source)
        local output = support.succeeded(support.execute { support.lua, script.path })
        assert.equal(table.concat(expected), output)
      end)
    end
  end)
end

describe("docs/guarantees.md", function()
  it("names only tests that exist", function()
    local count = 0
    for name, text in assert(utils.readfile "docs/guarantees.md"):gmatch '([%l_]+): "([^"…]+)"' do
      local files = name == "go" and { "spec/programs/go_behaviour.lua" }
        or dir.getallfiles("spec", "*/" .. name .. "_spec.lua")
      local is_found = false
      for _, file in ipairs(files) do -- Two folders may have a file of the same name.
        is_found = is_found or assert(utils.readfile(file)):find(text, 1, true)
      end
      assert(is_found, name .. " has no test: " .. text)
      count = count + 1
    end
    assert.is_true(count > 0)
  end)
end)
