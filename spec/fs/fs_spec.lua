local children = require "spec.support.children"
local fs = require "gmp.fs"
local gmp = require "gmp"
local sockets = require "spec.support.sockets"
local support = require "spec.support"

local begin = sockets.begin

describe("gmp.fs", function()
  local folder, path

  before_each(function()
    folder = assert(fs.tempdir())
    path = folder .. "/file"
  end)

  after_each(function()
    assert(fs.remove(folder, { recursive = true }))
  end)

  local function make_fifo()
    assert(support.execute({ "mkfifo", path }).status == 0)
  end

  describe("a file", function()
    it("is written and read whole", function()
      local data = sockets.noise(9 << 20)
      assert.is_true(fs.write(path, data))
      assert.is_true(fs.append(path, "!"))
      assert.is_true(fs.read(path) == data .. "!")
      assert.is_true(fs.write(path, ""))
      assert.same({ "" }, { fs.read(path) })
    end)

    it("is read whole though its size is not known #linux", function()
      assert.matches("^Name:", fs.read "/proc/self/status")
    end)

    it("gives what io gives, over random calls in every mode", function()
      local words = { "12", " ", "\n", "\r\n", "0x1p4", "-.5e3", "1e", "0x", "word", "\0" }
      words[#words + 1] = ("7"):rep(199)
      words[#words + 1] = ("x"):rep(40000)
      local function pick(list)
        return list[math.random(#list)]
      end
      local function text(count)
        return count == 0 and "" or pick(words) .. text(count - 1)
      end
      local formats = { "l", "L", "n", "n", "*l", "a", 0, 1, 7, 70000 }
      local function random_call()
        return pick {
          { "read" },
          { "read", pick(formats) },
          { "read", pick(formats), pick(formats), pick(formats) },
          { "write", text(3), 42, 1.0, 0.1 },
          { "seek", pick { "set", "cur", "end" }, math.random(-3, 30) },
          { "seek", "set" },
          { "flush" },
        }
      end
      local function outcome(file, call)
        local results = table.pack(file[call[1]](file, table.unpack(call, 2)))
        results[1] = (results[1] == file or results[1] == true) or results[1]
        return results
      end
      for _, mode in ipairs { "r", "rb", "w", "r+", "w+", "a+", "r+b" } do
        local start = text(40)
        assert(fs.write(path, start) and fs.write(path .. "2", start))
        local binary = mode:gsub("b?$", "b", 1)
        local ours, theirs = assert(fs.open(path, mode)), assert(io.open(path .. "2", binary))
        for _ = 1, 150 do
          local call = random_call()
          local expected = outcome(theirs, call)
          -- Only a call against the mode fails. musl then leaves errno as it was, and Wine takes
          -- such a read for the end of the file.
          local has_failed = not expected[1] and math.type(expected[3]) == "integer"
          if has_failed and call[1] ~= "seek" or mode == "w" and call[1] == "read" then
            expected = table.pack(require("probe").system_error "EBADF")
            if support.lua55 and call[1] == "write" then
              expected[4], expected.n = 0, 4 -- The bytes that were written.
            end
          end
          assert.same(expected, outcome(ours, call), mode .. " " .. call[1])
          theirs:seek "cur" -- C wants this between reading and writing.
        end
        assert(ours:close())
        theirs:close() -- On Windows this fails if any call has.
        assert.is_true(fs.read(path) == fs.read(path .. "2"))
      end
    end)

    it("stops where io stops in a numeral that is too long", function()
      assert(fs.write(path, ("7"):rep(203)))
      local file <close> = assert(fs.open(path))
      assert.is_nil(file:read "n")
      assert.equal(777, file:read "n")
    end)

    it("is iterated by lines, and read further once it grows", function()
      assert(fs.write(path, "one\n\n3 4"))
      local seen = {}
      for line in fs.lines(path) do
        seen[#seen + 1] = line
      end
      assert.same({ "one", "", "3 4" }, seen)
      local file <close> = assert(fs.open(path))
      assert.same({ "one\n", 3, 4 }, { file:lines("L", "n", "n")() })
      assert.is_nil(file:read())
      assert(fs.append(path, "more\n"))
      assert.equal("more", file:read())
    end)

    it("gives lines of any length as io.lines does, and closes the file at their end", function()
      local lines = {}
      for i = 1, 300 do
        lines[i] = ("x"):rep(i * 7 % 1100)
      end
      assert(fs.write(path, table.concat(lines, "\n")))
      for _, format in ipairs { "l", "L" } do
        local step, _, _, file = fs.lines(path, format)
        for line in io.lines(path, format) do
          assert.equal(line, step())
        end
        assert.is_nil(step())
        assert.same({ nil, "closed" }, { file:read() })
      end
    end)

    it(
      "applies seeks, the limit, cancellation and closing to lines that were read ahead",
      function()
        assert(fs.write(path, "a\nb\nc\nlong line\ne\nf\n"))
        local step, _, _, file = fs.lines(path)
        assert.same({ "a", "b", 4 }, { step(), file:read(), file:seek() })
        assert.equal("c", step())
        assert.is_false((gmp.timeout(0, step)))
        file:setlimit(4)
        assert.error_matches(step, "cannot read the file")
        file:setlimit(100)
        assert.equal("long line", step())
        file:close()
        assert.error_matches(step, "closed")
      end
    )

    it("gives each line to one of the heaps that iterate over it", function()
      assert(fs.write(path, ("12345\n"):rep(30000)))
      local file <close> = assert(fs.open(path))
      local pool <close> = gmp.pool { size = 2 }
      local sums = pool:each(function()
        local sum = 0
        for line in file:lines() do
          sum = sum + tonumber(line)
        end
        return sum
      end)
      assert.equal(12345 * 30000, sums[1] + sums[2])
    end)

    it("reports failures with the path and the errno", function()
      local missing = { nil, path .. ": No such file or directory", 2 }
      assert.same(missing, { fs.open(path) })
      assert.same(missing, { fs.read(path) })
      assert.same({ nil, folder .. ": Is a directory", 21 }, { fs.read(folder) })
      assert.error_matches(function()
        fs.lines(path)
      end, "No such file")
      local file = assert(fs.open(path, "wx"))
      assert.equal(17, select(3, fs.open(path, "wx")))
      assert(file:close() and file:close())
      assert.same({ nil, "closed" }, { file:write "x" })
    end)

    it("reports a full disk #linux", function()
      assert.same({ nil, "/dev/full: No space left on device", 28 }, { fs.write("/dev/full", "x") })
    end)

    it("refuses bad arguments, having done nothing", function()
      for why, call in pairs {
        ["invalid mode"] = { fs.open, path, "rw" },
        ["zero byte"] = { fs.write, path .. "\0.txt", "x" },
        ["string expected, got no value"] = { fs.write, path },
        ["unknown option 'parent'"] = { fs.mkdir, path, { parent = true } },
        ["octal digits"] = { fs.chmod, folder, 644 },
        ["will not empty"] = { fs.remove, folder .. "/./", { recursive = true } },
        ["invalid format"] = { fs.stdin.read, fs.stdin, "x" },
      } do
        assert.matches(why, select(2, pcall(table.unpack(call))), 1, true)
      end
      assert.same({}, fs.list(folder))
    end)

    it("loses nothing when a read is canceled", function()
      local data = sockets.noise(8 << 20)
      assert(fs.write(path, "first\n" .. data))
      local file <close> = assert(fs.open(path))
      local function cancel_a_read()
        repeat -- Until the cancellation comes before the end.
          assert(file:seek "set")
          local task = begin(file.read, file, "l", "a")
          task:cancel()
        until gmp.canceled(select(2, pcall(task.wait, task)))
      end
      cancel_a_read()
      assert.equal(0, file:seek())
      cancel_a_read()
      local line, rest = file:read("l", "a")
      assert.equal("first", line)
      assert.is_true(rest == data)
    end)

    it("is written whole or not at all when canceled, and says which", function()
      local data = sockets.noise(5 << 20)
      assert(fs.write(path, "old"))
      assert.is_false(gmp.timeout(0, fs.write, path, data))
      assert.equal("old", fs.read(path))
      local task = begin(fs.write, path, data)
      task:cancel()
      assert.is_true(task:wait())
      assert.is_true(fs.read(path) == data)
    end)

    it("keeps each write whole, from every heap", function()
      local file = assert(fs.open(path, "w"))
      local writers = gmp.group()
      for i = 1, 4 do
        writers[i % 2 == 0 and "go" or "spawn"](writers, function()
          for n = 1, 200 do
            assert(file:write(i, tostring(i):rep(n % 50 == 0 and 70000 or n), "\n"))
          end
        end)
      end
      writers:wait()
      assert(file:close())
      local count = 0
      for line in fs.lines(path) do
        count = count + 1
        assert(not line:find("[^" .. line:sub(1, 1) .. "]"))
      end
      assert.equal(800, count)
    end)

    it("buffers as setvbuf says", function()
      local file <close> = assert(fs.open(path, "w"))
      assert(file:write "a\n")
      assert.equal("", fs.read(path))
      assert(file:setvbuf "line" and file:write "b\n")
      assert.equal("a\nb\n", fs.read(path))
      assert(file:write "c" and file:sync())
      assert.equal("a\nb\nc", fs.read(path))
    end)

    it("is flushed however the script lets go of it", function()
      for _, ending in ipairs {
        "",
        "os.exit(0)",
        "file = nil; collectgarbage(); assert(gmp.fs.read(...) == 'kept')",
        "gmp.timeout(0.001, function() local _ <close> = file; gmp.sleep(9) end)",
        "setmetatable({}, { __gc = function() assert(file:close()) end }); collectgarbage()",
      } do
        local source = "local file = gmp.fs.open(..., 'w'):write 'kept'; " .. ending
        support.check(source, { args = { path } })
        assert.equal("kept", fs.read(path))
        assert(fs.remove(path))
      end
    end)

    it("raises if what it buffered cannot be written when its scope ends #posix", function()
      local script <close> = support.temporary [[
        local file <close> = require("gmp.fs").open(..., "w")
        assert(file:write(("x"):rep(9000)))
      ]]
      local limited = "trap '' XFSZ; ulimit -f 8; exec \"$@\""
      local result = support.execute { "sh", "-c", limited, "-", support.lua, script.path, path }
      assert.matches("cannot close the file: File too large", result.stderr)
    end)

    it("is closed when descriptors run short and nobody holds it #posix", function()
      support.check [[
        require("system_calls").limit_descriptors(40)
        collectgarbage "stop"
        for _ = 1, 100 do assert(gmp.fs.open "/dev/null") end
      ]]
    end)

    it("has a limit for an endless line #posix", function()
      local file <close> = assert(fs.open "/dev/zero")
      file:setlimit(1 << 20)
      assert.same({ nil, "too long" }, { file:read "l" })
      assert.equal("\0\0", file:read(2))
    end)
  end)

  describe("a FIFO #posix", function()
    before_each(make_fifo)

    it("blocks only the goroutine, whichever end comes first", function()
      local data = sockets.noise(1 << 20)
      local reader = begin(fs.read, path)
      assert(fs.write(path, data))
      assert.is_true(reader:wait() == data)
      assert.is_false(gmp.timeout(0.001, fs.open, path, "w"))
      local writer = begin(fs.write, path, "late")
      assert.equal("late", fs.read(path))
      assert(writer:wait())
    end)

    it("keeps half a line through a timeout", function()
      local reader <close>, writer = assert(fs.open(path)), assert(fs.open(path, "w"))
      assert(writer:write "one\nha")
      assert.is_false(gmp.timeout(0.01, reader.read, reader, "l", "l"))
      assert(writer:write "lf\n" and writer:close())
      assert.same({ "one", "half" }, { reader:read("l", "l") })
      assert.is_nil(reader:read())
    end)

    it("wakes its reader and its writer when it is closed from another heap", function()
      local file = assert(fs.open(path, "r+"))
      local reader = begin(file.read, file, "a")
      assert(file:write "a reader does not hold up a writer")
      assert(sockets.elsewhere(file, "close"))
      assert.same({ nil, "closed" }, { reader:wait() })
      file = assert(fs.open(path, "r+"))
      local writer = begin(file.write, file, ("x"):rep(1 << 20))
      assert(sockets.elsewhere(file, "close"))
      assert.same({ nil, "closed" }, { writer:wait() })
    end)

    it("says how far a canceled write got", function()
      local reader <close>, writer = assert(fs.open(path)), assert(fs.open(path, "w"))
      assert.is_false(gmp.timeout(0.01, writer.write, writer, ("x"):rep(1 << 20)))
      assert(writer:close())
      assert.equal(writer:written(), #reader:read "a")
    end)

    it("gives an error, and no SIGPIPE, once the reader has gone", function()
      local source = [[
        require("system_calls").heed_sigpipe()
        local reader, writer = gmp.fs.open(...), gmp.fs.open(..., "w")
        reader:close()
        print(writer:write "x")
      ]]
      local expected = "nil\tBroken pipe\t32" .. (support.lua55 and "\t0\n" or "\n") -- As in io.
      assert.equal(expected, support.check(source, { args = { path } }))
    end)
  end)

  describe("stdin", function()
    local function start(source)
      local script = folder .. "/script.lua"
      assert(fs.write(script, "local gmp = require 'gmp'; local fs = gmp.fs; " .. source))
      return assert(gmp.process.start({ support.lua, script }, { stderr = "stdout" }))
    end

    it("is one file for all heaps, so none loses what another read ahead", function()
      local source = [[
        local first = gmp.offload(function() return gmp.fs.stdin:read() end)
        gmp.fs.stdout:write(first, "|", gmp.fs.stdin:read "n", "|", gmp.fs.stdin:read "a")
      ]]
      assert.equal("a|2| rest", support.check(source, { stdin = "a\n2 rest" }))
    end)

    it("lets siblings run, and keeps half a line through a timeout", function()
      local child <close> = start [[
        assert(fs.stdin:read(1) == ">")
        local reader = gmp.task(fs.stdin.read, fs.stdin)
        gmp.sleep(0.005)
        reader:close()
        fs.stdout:write "canceled\n"
        fs.stdout:write(fs.stdin:read "L")
      ]]
      assert(child.stdin:write ">ha")
      assert.equal("canceled", child.stdout:read())
      assert(child.stdin:write "lf\n")
      assert.equal("half\n", child.stdout:read "a")
    end)

    it("takes no later input after a cancellation, and stays in blocking mode", function()
      local child <close> = start [[
        assert(not gmp.timeout(0.005, fs.stdin.read, fs.stdin))
        fs.stdout:write "canceled\n"
        fs.stdout:write(io.read "L")
      ]]
      assert.equal("canceled", child.stdout:read())
      assert(child.stdin:write "for io\n")
      assert.equal("for io\n", child.stdout:read "a")
    end)

    it("does not keep the script from ending", function()
      local child <close> = start "gmp.go(fs.stdin.read, fs.stdin); gmp.yield()"
      assert.equal(0, child:wait())
    end)

    it("keeps its place in a long line that is polled, in any format", function()
      local child <close> = start [[
        local reader = fs.stdin
        local function ask(piece) -- The parent sends it back, and then makes a file of that number.
          ASKED = (ASKED or 0) + 1
          fs.stdout:write(piece, "|")
          repeat until fs.exists(arg[0] .. ASKED)
        end
        local function poll(piece, ...)
          ask(piece)
          assert(not gmp.timeout(0.005, reader.read, reader, ...))
        end
        poll("one", "l")
        poll(" two\nthree", "l", "l")
        poll(" four", 2, "l", "l")
        ask "\nfive\n"
        assert(table.concat({ reader:read("l", "l") }, "|") == "one two|three four")
        poll("sixty-six", "l", "l")
        ask "\n7\n8\n"
        assert(table.concat({ reader:read(5, "l", "l") }, "|") == "five\n|sixty-six|7")
        assert(reader:read() == "8")
      ]]
      for asked = 1, 6 do
        assert(child.stdin:write((assert(child.stdout:read_until "|"))))
        assert(fs.write(folder .. "/script.lua" .. asked, ""))
      end
      assert.same({ "", 0 }, { child.stdout:read "a", child:wait() })
    end)

    it(
      "has a stdout that ends the program on a closed pipe, unless SIGPIPE is ignored #posix",
      function()
        local function outcome(handling)
          local script <close> = support.temporary(([[
          local gmp = require "gmp"
          require("host_signals").handle("PIPE", %q)
          io.read()
          io.stderr:write((select(2, gmp.fs.stdout:write "x")))
        ]]):format(handling))
          local child <close> = assert(gmp.process.start { support.lua, script.path })
          assert(child.stdout:close() and child.stdin:close())
          return { child.stderr:read "a", child:wait() }
        end
        assert.same({ "", 128 + 13, "PIPE" }, outcome "default")
        assert.same({ "Broken pipe", 0 }, outcome "ignore")
      end
    )

    it("has a stdout that reports a closed pipe #windows", function()
      local source = [[io.read(); stderr:write((select(2, stdout:write "x")))]]
      local child <close> = assert(gmp.process.start(children.lua(source)))
      assert(child.stdout:close() and child.stdin:close())
      assert.same({ "Broken pipe", 0 }, { child.stderr:read "a", child:wait() })
    end)

    local fills_stdout = [[
      io.read()
      assert(not gmp.timeout(0.2, stdout.write, stdout, ("x"):rep(1 << 22)))
    ]]

    --- Returns once the child has been told to write, with next to nothing being read ahead.
    local function start_filling(source)
      local child = assert(gmp.process.start(children.lua(fills_stdout .. source)))
      child.stdout:setlimit(1)
      assert(child.stdin:close())
      return child
    end

    it("has a stdout that blocks only the goroutine when full", function()
      local child <close> = start_filling ""
      assert.same({ "", 0 }, { child.stderr:read "a", child:wait() })
    end)

    it("has a stdout that says how far a canceled write got", function()
      local child <close> = start_filling [[stderr:write(stdout:written(), "\n"); stdout:write "!"]]
      local written = tonumber((child.stderr:read()))
      child.stdout:setlimit(1 << 23)
      assert.is_true(child.stdout:read "a" == ("x"):rep(written) .. "!")
    end)
  end)

  describe("a path", function()
    it("is made, listed, described, moved and copied", function()
      assert(fs.mkdir(folder .. "/b/c/d/", { parents = true }))
      assert(fs.mkdir(folder .. "/b/c", { parents = true }))
      assert.equal(17, select(3, fs.mkdir(folder .. "/b")))
      assert(fs.write(path, "12345") and fs.chmod(path, "0666") and fs.write(folder .. "/a", ""))
      assert.equal(17, select(3, fs.mkdir(path, { parents = true })))
      assert.same({ "a", "b", "file" }, fs.list(folder))
      local about = fs.stat(path)
      assert.same({ "file", 5, "666" }, { about.type, about.size, about.permissions })
      assert.near(os.time(), about.modified, 60)
      assert.equal(fs.realpath(path), fs.realpath(folder .. "/b/../file"))
      assert.matches("the same file", (select(2, fs.copy(path, folder .. "/./file"))))
      assert.equal(21, select(3, fs.copy(folder, path)))
      assert(fs.copy(path, path .. "2") and fs.rename(path .. "2", path .. "3"))
      assert.equal("12345", fs.read(path .. "3"))
      assert.same({ false, false }, { fs.exists(path .. "2"), fs.exists(path .. "/x") })
      assert.is_true(fs.exists(path))
    end)

    it("is removed with all that it holds, only if that is asked for", function()
      assert(fs.mkdir(folder .. "/tree/inner", { parents = true }))
      assert(
        fs.write(folder .. "/tree/inner/file", "") and fs.chmod(folder .. "/tree/inner/file", "444")
      )
      assert.matches("Directory not empty", (select(2, fs.remove(folder .. "/tree"))))
      for _, name in ipairs { "/tree/", "/missing" } do
        assert.is_true(fs.remove(folder .. name, { recursive = true }))
      end
      assert.same({}, fs.list(folder))
    end)

    --- Wine makes no links, and Windows only with a privilege.
    local function it_with_links(name, test)
      it(name, function()
        local made, why = fs.symlink("file", folder .. "/a")
        if made then
          return test()
        end
        assert(support.windows, why)
        assert.matches("Cannot make a symbolic link: that needs NTFS, and Developer Mode", why)
        assert.same({}, fs.list(folder))
        pending "needs symbolic links"
      end)
    end

    it_with_links("is followed through a link", function()
      local link, mode = folder .. "/a", support.windows and "444" or "640"
      assert(fs.write(path, "12345") and fs.chmod(link, mode))
      local about = fs.stat(link)
      assert.same({ "file", 5, mode }, { about.type, about.size, about.permissions })
      assert.equal("link", fs.lstat(link).type)
      assert.equal("file", fs.readlink(link))
      assert.equal(fs.realpath(path), fs.realpath(link))
      assert.matches("the same file", (select(2, fs.copy(path, link))))
    end)

    local function copy_with_umask(umask, to)
      local code = ("assert(require('gmp').fs.copy(%q, %q))"):format(path, to)
      local shell = ('umask %s; exec "$0" -e "$1"'):format(umask)
      support.succeeded(support.execute { "sh", "-c", shell, support.lua, code })
      assert.equal(fs.read(path), fs.read(to))
      return fs.stat(to).permissions
    end

    it("gives a new copy its permissions, less the umask #posix", function()
      local cases = { ["600"] = "600", ["640"] = "640", ["4777"] = "755", ["444"] = "644" }
      for mode, expected in pairs(cases) do
        assert(fs.write(path, "secret") and fs.chmod(path, mode))
        assert.equal(expected, copy_with_umask("022", path .. mode))
        assert(fs.remove(path))
      end
    end)

    it(
      "takes from an existing copy the readers that it does not have, and adds none #posix",
      function()
        for _, case in ipairs { { "600", "664", "620" }, { "644", "600", "600" } } do
          assert(fs.write(path, "secret") and fs.chmod(path, case[1]))
          assert(fs.write(path .. "2", "older and longer") and fs.chmod(path .. "2", case[2]))
          assert.equal(case[3], copy_with_umask("000", path .. "2"))
        end
        local null = fs.stat("/dev/null").permissions
        assert(fs.chmod(path, "600") and fs.copy(path, "/dev/null"))
        assert.equal(null, fs.stat("/dev/null").permissions)
      end
    )

    it("does not pass one group's rights to another #posix", function()
      assert(fs.write(path, "secret") and fs.chmod(path, "640"))
      if support.execute({ "chgrp", fs.stat(path).gid + 1, path }).status ~= 0 then
        return pending "needs the right to change a file's group"
      end
      assert.equal("600", copy_with_umask("022", path .. "2"))
    end)

    it("is private while it is being copied #posix", function()
      make_fifo()
      assert(fs.chmod(path, "600"))
      local feeder <close> = assert(fs.open(path, "r+"))
      local copy = gmp.task(fs.copy, path, path .. "2")
      assert(feeder:write(("x"):rep(1 << 20)))
      local seen
      repeat
        seen = fs.stat(path .. "2")
      until seen
      assert.equal("600", seen.permissions)
      assert(feeder:close() and copy:wait())
    end)

    it_with_links("is removed without following links", function()
      assert(fs.mkdir(folder .. "/tree/inner", { parents = true }) and fs.write(path, "kept"))
      assert(fs.symlink(folder, folder .. "/tree/inner/up") and fs.symlink(".", folder .. "/self"))
      for _, name in ipairs { "/tree", "/self/", "/a" } do
        assert.is_true(fs.remove(folder .. name, { recursive = true }))
      end
      assert.same({ "file" }, fs.list(folder))
    end)
  end)
end)
