local children = require "spec.support.children"
local fs = require "gmp.fs"
local gmp = require "gmp"
local support = require "spec.support"

describe("gmp.fs #windows", function()
  local folder

  before_each(function()
    folder = assert(fs.tempdir())
  end)

  after_each(function()
    assert(fs.remove(folder, { recursive = true }))
  end)

  --- Puts a folder that does not exist yet through each function.
  local function exercise(place, name)
    local path = place .. "\\" .. name
    assert(fs.mkdir(place, { parents = true }))
    assert(fs.write(path, "a\r\n\26") and fs.append(path, "\n"))
    assert(fs.copy(path, path .. "2") and fs.rename(path .. "2", path .. "3"))
    assert.same({ name, name .. "3" }, fs.list(place))
    assert.equal("a\r\n\26\n", fs.read(path .. "3"))
    assert(fs.chmod(path, "444"))
    assert.equal("444", fs.stat(path).permissions)
    if #path < 240 then -- Wine resolves no longer one.
      assert.equal("a\r\n\26\n", fs.read(assert(fs.realpath(path))))
    end
    assert.equal("directory", fs.stat(assert(fs.tempdir(place))).type)
    assert(fs.remove(place, { recursive = true }))
    assert.is_false(fs.exists(place))
  end

  it("takes and gives paths in UTF-8, and refuses other bytes", function()
    exercise(folder .. "\\größe 日本語", "имя😀")
    assert.matches("Invalid UTF%-8$", (select(2, fs.write(folder .. "\\caf\xE9", ""))))
  end)

  it("takes paths of more than 260 characters, and of about so many", function()
    exercise(folder .. ("/" .. ("é"):rep(50)):rep(8) .. "/../x", "file")
    for length = 240, 262, 2 do
      exercise(folder .. "\\" .. ("x"):rep(length - #folder - 1), "f")
    end
  end)

  it("takes either slash, a drive or none, and the system's own prefix", function()
    assert.matches("^%a:\\", folder)
    exercise(folder .. "\\a\\b/c\\\\d\\", "file")
    exercise(folder:gsub("\\", "/") .. "/e/f", "file")
    exercise("\\\\?\\" .. folder .. "\\g\\h", "file")
    local source = [[
      assert(fs.mkdir(%q .. "i\\j", { parents = true }) and fs.mkdir(%q, { parents = true }))
      assert(fs.remove(%q .. "a", { recursive = true }))
    ]]
    local drive = folder:sub(1, 2)
    local argv = children.lua(source:format(drive, folder:sub(3) .. "\\k\\l", drive))
    support.succeeded(gmp.process.run(argv, { cwd = folder }))
    assert.same({ "e", "g", "i", "k" }, fs.list(folder))
    assert.is_true(fs.mkdir(drive .. "\\", { parents = true }))
  end)

  it("refuses to empty a root, or a folder by way of dots", function()
    support.check [=[
      local fs, native = gmp.fs, require "gmp.fs.native"
      local function touch() error("touched", 0) end -- So that a mistake here reaches no disk.
      fs.lstat, fs.list, native.remove = touch, touch, touch
      local options = { recursive = true }
      local function outcome(path) return select(2, pcall(fs.remove, path, options)) end
      for path in ([[\|/|Q:|Q:\|q:/|Q:\\|Q:.|Q:..|Q:\.|.|..|.\|a\..|a\.\|a/..\|a\...|a\. |a\ | |]]
        .. [[\\host|\\host\share|\\host\share\|//host/share/.|\\?\Q:|\\?\Q:\|\\.\Q:\|//?/Q:/|]]
        .. [[\\?\UNC\host\share\|\\?\unc\host\share|\\?\Volume{1}\|]]):gmatch "(.-)|" do
        assert(outcome(path):find "will not empty", path)
      end
      for path in ([[Q:a|Q:\a\|\a|..\a|.a|a.|]]
        .. [[\\host\share\a|\\?\Q:\a|\\?\UNC\host\share\a|]]):gmatch "(.-)|" do
        assert(outcome(path) == "touched", path)
      end
    ]=]
  end)

  it("makes a temporary folder where TMP or TEMP says, whatever its name", function()
    local parent = folder .. "\\日本語"
    assert(fs.mkdir(parent))
    for _, env in ipairs { { TMP = parent }, { TMP = false, TEMP = parent } } do
      local made =
        support.succeeded(gmp.process.run(children.lua "stdout:write(fs.tempdir())", { env = env }))
      assert.equal(parent, made:match "^(.*)\\gmp%-%w+$")
      assert.equal("directory", fs.stat(made).type)
    end
  end)

  it("copies over a longer file and to NUL, but not onto itself in another case", function()
    local from, to = folder .. "\\from", folder .. "\\to"
    assert(fs.write(from, "new") and fs.write(to, "older and longer") and fs.chmod(from, "444"))
    assert(fs.copy(from, to) and fs.copy(from, "NUL") and fs.copy(from, to .. "2"))
    assert(fs.append(to, "!") and fs.append(to .. "2", "!"))
    assert.same({ "new!", "new!" }, { fs.read(to), fs.read(to .. "2") })
    assert.matches("the same file", (select(2, fs.copy(to, to:upper()))))
  end)

  it("makes a file read-only, and refuses permissions that would not hold", function()
    local path = folder .. "\\file"
    assert(fs.write(path, "") and fs.chmod(path, "444") and fs.chmod(folder, "755"))
    assert.equal("444", fs.stat(path).permissions)
    assert(fs.chmod(path, "644"))
    assert.equal("666", fs.stat(path).permissions)
    local why = ": Not supported on Windows: all may read, and only a file can be read-only"
    assert.equal(path .. why, (select(2, fs.chmod(path, "600"))))
    assert.equal(folder .. why, (select(2, fs.chmod(folder, "555"))))
  end)

  it("finds nothing under a name that the system forbids, and makes nothing", function()
    assert.is_false(fs.exists(folder .. "\\what?"))
    assert.is_nil(fs.write(folder .. "\\what?", ""))
    assert.is_nil(fs.list(folder .. "\\*"))
  end)
end)
