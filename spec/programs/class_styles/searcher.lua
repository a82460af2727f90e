-- searcher.lua PLACE: a searcher with the shape of Fennel's. It compiles another language, keeps
-- state of its own, and returns a closure as the loader.
local gmp = require "gmp"

local folder = assert(gmp.fs.tempdir())
local _ <close> = gmp.defer(gmp.fs.remove, folder, { recursive = true })

local defined = require("spec.support.classes").place(function()
  local compiler = { compiled = 0 }

  -- Each line is "name: expression in x".
  local function compile(text)
    compiler.compiled = compiler.compiled + 1
    return "return {" .. text:gsub("(%w+): ([^\n]+)", "%1 = function(x) return %2 end,") .. "}"
  end

  function compiler.make_searcher(options)
    return function(name)
      local path, why = package.searchpath(name, options.path)
      if not path then
        return why
      end
      return function(...)
        local file <close> = assert(io.open(path))
        return assert(load(compile(file:read "a"), "@" .. path))(...)
      end,
        path
    end
  end

  return compiler
end)
table.insert(package.searchers, defined.make_searcher { path = folder .. "/?.formulas" })

local function write(name, text)
  assert(gmp.fs.write(("%s/%s.formulas"):format(folder, name), text))
end
write("simple", "double: 2 * x\nsquare: x * x")
write("nested", "fourfold: require('simple').double(2 * x)")
local simple, nested = require "simple", require "nested"

local heaps <close> = require("spec.support.across").open()

assert(heaps:same(simple.square, 5) == 25)
assert(heaps:same(function(x)
  return nested.fourfold(x) + simple.double(x)
end, 1) == 6)

-- The loader reads the file, so a new heap cannot have the sender's code, and says so.
write("simple", "double: 0\nsquare: 0")
assert(heaps.pool:run(simple.square, 5) == 25)
assert(
  select(2, pcall(gmp.offload, simple.square, 5)):find "different code for the module 'simple'"
)

write("later", "negate: -x")
assert(heaps:same(require("later").negate, 5) == -5)
