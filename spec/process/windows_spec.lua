local children = require "spec.support.children"
local fs = require "gmp.fs"
local process = require "gmp.process"
local signal = require "gmp.signal"
local support = require "spec.support"

describe("gmp.process #windows", function()
  local folder, script

  before_each(function()
    folder = assert(fs.tempdir())
    script = folder .. "\\words.lua"
    local source = [[
      local words = { select(3, require("system_calls").arguments()) }
      require("gmp.fs").stdout:write(table.concat(words, "\0"), "\0")
    ]]
    assert(fs.write(script, source))
  end)

  after_each(function()
    assert(fs.remove(folder, { recursive = true }))
  end)

  local function output_of(argv, options)
    return support.succeeded(assert(process.run(argv, options)))
  end

  --- Checks that `words`, added to the command, are what words.lua gets.
  local function round_trip(command, words)
    table.move(words, 1, #words, #command + 1, command)
    assert.equal(table.concat(words, "\0") .. "\0", output_of(command))
  end

  local function random_words(pieces, count)
    local words = {}
    for i = 1, count do
      words[i] = ""
      for _ = 1, math.random(0, 8) do
        words[i] = words[i] .. pieces[math.random(#pieces)]
      end
    end
    return words
  end

  describe("an argument", function()
    it("arrives as it is", function()
      local words =
        { "", " ", "two words", '"', '""', 'a"b', [[\]], [[a b\]], [[\"]], [[\\"\\]], "" }
      round_trip({ support.lua, script }, words)
      round_trip(
        { support.lua, script },
        { "日本語 😀", "%PATH%", "*", "a\nb\t", "& echo no" }
      )
      local pieces =
        { "\\", "\\", '"', '"', " ", "\t", "\n", "a", "é", "😀", "^", "%", "'", "*" }
      round_trip({ support.lua, script }, random_words(pieces, 500))
    end)

    it("is refused if it is not UTF-8, or too long", function()
      assert.matches("Invalid UTF%-8$", (select(2, process.run { support.lua, "caf\xE9" })))
      assert.matches("too long$", (select(2, process.run { support.lua, ("x"):rep(40000) })))
    end)
  end)

  describe("a batch file", function()
    local batch

    before_each(function()
      assert(fs.mkdir(folder .. "\\a & b"))
      batch = folder .. "/a & b/forward"
      assert(fs.write(batch .. ".bat", ('@"%s" "%s" %%*\r\n'):format(support.lua, script)))
    end)

    it("gets its arguments as text", function()
      round_trip(
        { batch },
        { "", "two words", "a&echo no", "a|b", ">file", "^", "(x)", "a,b;c=d", "a b\\" }
      )
      assert.same({ "a & b", "words.lua" }, fs.list(folder))
    end)

    it("is not run with an argument that cmd.exe would act on", function()
      for _, word in ipairs { '"&echo no', "%PATH%", "!PATH!", "a\nb", "a\r" } do
        for _, argv in ipairs { { batch .. ".BAT", word }, { "cmd", "/c", "echo", word } } do
          assert.matches(
            "cmd.exe would not take an argument as text",
            (select(2, process.run(argv)))
          )
        end
      end
    end)

    it("cannot be passed off as a program by dots or spaces after its name", function()
      for _, ending in ipairs { ".bat.", ".bat ", ".bat. ." } do
        assert.equal(2, select(3, process.run { batch .. ending, '"&echo no' }))
      end
    end)
  end)

  it("gives cmd one text as a command, and several as words", function()
    local text = 'echo "a b"&echo %WORD%&exit 3'
    local result = process.run({ "cmd", "/c", text }, { env = { WORD = "c" } })
    assert.same({ status = 3, stdout = '"a b"\r\nc\r\n', stderr = "" }, result)
    round_trip({ "cmd.exe", "/C", (support.lua:gsub("/", "\\")), script }, { "a&echo no", "b c" })
  end)

  it("takes a bare name from PATH, and never from the current folder", function()
    assert(fs.write(folder .. "\\planted.bat", "@echo planted\r\n"))
    local source = [[stdout:write((gmp.process.run { %q } or { stdout = "missing" }).stdout)]]
    local function outcome(name, path)
      return output_of(children.lua(source:format(name)), { cwd = folder, env = { PATH = path } })
    end
    assert.equal("missing", outcome("planted", ";;"))
    assert.equal("missing", outcome("planted.bat", false))
    assert.equal("planted\r\n", outcome(".\\planted", false))
    assert.equal("planted\r\n", outcome("planted", ('Q:\\none;;"%s";'):format(folder)))
    assert.equal(2, select(3, process.run({ "planted" }, { cwd = folder })))
    assert.equal("planted\r\n", output_of({ "./planted" }, { cwd = folder }))
  end)

  it("starts a child in a folder of any name, unless that is too long", function()
    local cwd = folder .. "\\日本語"
    assert(fs.mkdir(cwd))
    assert.equal(
      fs.realpath(cwd),
      output_of(children.lua "stdout:write(fs.realpath '.')", { cwd = cwd })
    )
    cwd = cwd .. ("\\" .. ("x"):rep(100)):rep(3)
    assert(fs.mkdir(cwd, { parents = true }))
    assert.equal(
      cwd .. ": File name too long",
      (select(2, process.run(children.succeeds, { cwd = cwd })))
    )
  end)

  describe("the environment", function()
    local lists = children.lua [[
      stdout:write(table.concat(require("system_calls").environment(), "\n"))
    ]]

    --- The child's variables whose names, in upper case, match. Wine adds some of its own.
    local function variables(options, pattern)
      local found = {}
      for entry in output_of(lists, options):gmatch "[^\n]+" do
        found[#found + 1] = entry:upper():find(pattern) and entry or nil
      end
      return found
    end

    it("has one variable for names that differ in case", function()
      assert.same(
        { "gmp_system=日本語" },
        variables({ env = { gmp_system = "日本語" } }, "^GMP_SYSTEM=")
      )
      assert.same({}, variables({ env = { Gmp_System = false } }, "^GMP_SYSTEM="))
      assert.error_matches(function()
        process.run(lists, { env = { Path = "a", PATH = "b" } })
      end, "are one variable")
    end)

    it("is sorted by name, without case", function()
      local env = { zz_b = 1, ZZ_C = 1, ZZ_A = 1, zz_a1 = 1, ZZ__ = 1 }
      assert.same(
        { "ZZ_A=1", "zz_a1=1", "zz_b=1", "ZZ_C=1", "ZZ__=1" },
        variables({ env = env }, "^ZZ")
      )
    end)

    it("keeps SYSTEMROOT alone when it is cleared", function()
      assert.same({}, variables({ clear_env = true }, "^GMP_"))
      assert.equal(1, #variables({ clear_env = true }, "^SYSTEMROOT=."))
    end)
  end)

  it("gives a child no handle beyond the three", function()
    local leaky = assert(io.open(script)) -- Inheritable, and keeps the file from removal.
    local child <close> = assert(process.start(children.echoes))
    assert.is_nil(fs.remove(script))
    leaky:close()
    assert(fs.remove(script) and child.stdin:close())
  end)

  it("gives all 32 bits of a status", function()
    assert.equal(0x12345678, process.run(children.lua "os.exit(0x12345678)").status)
    assert.equal(0xC0000005, process.run(children.lua "os.exit(0xC0000005 - (1 << 32))").status)
  end)

  it("sends another process only KILL and TERM, and says so", function()
    local child <close> = assert(process.start(children.echoes))
    local why = "Not supported on Windows: send KILL or TERM, or QUIT to a group on our console"
    for _, name in ipairs { "INT", "QUIT", "HUP", "USR1", "STOP" } do
      assert.equal(why, (select(2, child:kill(name))))
      assert.equal(why, (select(2, signal.send(child.pid, name))))
    end
    assert(child.stdin:write "alive\n")
    assert.equal("alive", child.stdout:read())
    assert(signal.send(child.pid, "TERM"))
    assert.same({ 143, "TERM" }, { child:wait() })
  end)

  it("leaves the children of a child that leads no group", function()
    local child <close> = assert(
      process.start(
        children.parent(
          "stdout:write 'up\\n'; gmp.sleep(60)",
          children.lua "io.read(); stdout:write 'orphan\\n'"
        )
      )
    )
    assert.equal("up", child.stdout:read())
    assert(child:kill())
    assert.equal("orphan\n", child.stdout:read "a")
  end)
end)
