-- Runs the programs in the documentation. Their `-->` comments are what they must print.
local support = require "spec.support"
local utils = require "pl.utils"

for _, page in ipairs { "README.md", "docs/guide.md", "docs/embedding.md", "docs/from-go.md" } do
  describe(page, function()
    local number = 0
    for source in assert(utils.readfile(page)):gmatch "```lua\n(.-)```" do
      number = number + 1
      it(("program %d prints what it says"):format(number), function()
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
