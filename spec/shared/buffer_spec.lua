local gmp = require "gmp"
local raises = require("spec.support.tasks").assert_raises
local support = require "spec.support"

describe("a buffer", function()
  it("says what is wrong with a position, and that only a view has elements", function()
    local b = gmp.buffer(16)
    raises("of 16 bytes: positions do not count from the end", b.string, b, -2)
    raises("positions count from 1", b.string, b, 0)
    raises("would end before it begins", b.string, b, 5, 2)
    raises("position 18 is out of range for a buffer of 16 bytes)", b.string, b, 18)
    raises("buffer:view", function()
      return b[1]
    end)
    raises("buffer:view", function()
      b[1] = 0
    end)
    assert.is_nil(b.absent)
  end)

  it("starts as zeros, or as a copy of a string or a buffer", function()
    assert.equal("\0\0\0", gmp.buffer(3):string())
    assert.equal("12", gmp.buffer("12"):string())
    assert.equal(0, #gmp.buffer "")
    local original = gmp.buffer "abc"
    local copy = gmp.buffer(original)
    original:put(1, "x")
    assert.equal("abc", copy:string())
    raises("size must not be negative", gmp.buffer, -1)
    raises("size, buffer or string expected, got table", gmp.buffer, {})
    raises("not enough memory", gmp.buffer, math.maxinteger)
  end)

  it("checks every position, and allows an empty range at either end", function()
    local b = gmp.buffer "abcd"
    assert.same(
      { "bc", "cd", "", "" },
      { b:string(2, 3), b:string(3), b:string(5), b:string(1, 0) }
    )
    for _, range in ipairs { { 0 }, { -1 }, { 6 }, { 1, 5 }, { 3, 1 }, { math.mininteger } } do
      raises("out of range", b.string, b, table.unpack(range))
      raises("out of range", b.slice, b, table.unpack(range))
      raises("out of range", b.fill, b, 0, table.unpack(range))
    end
    raises("3 bytes at 3 are out of range for a buffer of 4 bytes", b.put, b, 3, "xyz")
    raises("byte must be from 0 to 255", b.fill, b, 256)
    assert.equal(5, b:put(5, ""))
    assert.equal("abcd", b:string())
  end)

  it("shares its bytes with its slices, which outlive it", function()
    local slice = gmp.buffer("abcdef"):slice(2, 5)
    collectgarbage()
    assert.equal(3, slice:slice(2):put(1, "XY"))
    slice:fill(46, 4)
    assert.equal("bXY.", slice:string())
    raises("out of range", slice.put, slice, 4, "12")
  end)

  it("can be put over itself, in either direction", function()
    local text = require("spec.support.sockets").noise(5000)
    local b = gmp.buffer(text)
    b:put(4, b:slice(1, 4997))
    assert.is_true(b:string() == text:sub(1, 3) .. text:sub(1, 4997))
    b:put(1, b:slice(4))
    assert.is_true(b:string(1, 4997) == text:sub(1, 4997))
    b:fill(120, 2, 4999)
    assert.is_true(b:string(2, 4999) == ("x"):rep(4998))
  end)

  it("crosses heaps as itself, and so do its slices and views", function()
    local b = gmp.buffer(8)
    local back = gmp.offload(function(whole, slice, view)
      whole:put(1, "a")
      slice:put(1, "b")
      view[3] = 99
      return whole
    end, b, b:slice(2), b:view "u8")
    assert.equal(b, back)
    assert.equal("abc", b:string(1, 3))
  end)

  it("is only mixed by a race", function()
    support.program "buffer_race"
  end)

  it("is not interleaved between siblings at the end of a slice", function()
    support.check [[
      gmp.config { slice = 0.001 }
      local view, group, clock = gmp.buffer(1):view "u8", gmp.group(), os.clock
      local store = gmp.store()
      store:set("view", view)
      local function slowly()
        local limit = clock() + 0.02
        while clock() < limit do end
        return 1
      end
      for _ = 1, 2 do
        group:go(function(given) given[1] = given[1] + slowly() end, view)
        group:go(function()
          local total = store:get("view")[1] + slowly()
          store:get("view")[1] = total
        end)
      end
      group:wait()
      assert(view[1] == 4)
    ]]
  end)

  it("makes the collector run, and counts toward heap_limit", function()
    support.check [[
      local live, most = setmetatable({}, { __mode = "k" }), 0
      for _ = 1, 200 do
        live[gmp.buffer(1 << 20)] = true
        local count = 0
        for _ in pairs(live) do count = count + 1 end
        most = math.max(most, count)
      end
      assert(most < 10, most)
      gmp.config { heap_limit = 4 << 20 }
      gmp.offload(function()
        for _ = 1, 50 do gmp.buffer(1 << 20) end
        for _, size in ipairs { 1 << 20, 2000 } do
          local kept = {}
          local _, why = pcall(function()
            while #kept * size < 8 << 20 do kept[#kept + 1] = gmp.buffer(size):view "u8" end
          end)
          kept = nil
          collectgarbage()
          assert(why == "not enough memory", why)
        end
      end)
    ]]
  end)

  it("is read in place, and made over a host's memory, from C", function()
    support.succeeded(support.host "buffers")
  end)
end)

describe("pack and unpack", function()
  local function random_field()
    local width = math.random(16)
    local bits = math.random(0) >> (64 - 8 * math.min(width, 8) + math.random(-1, 1))
    local text = ("abc"):rep(math.random(0, 100))
    local fields = {
      { "i" .. width, math.random(2) == 1 and bits or -bits },
      { "I" .. width, bits },
      { ("bBhHlLjJTiI"):sub(width % 11 + 1, width % 11 + 1), math.random(-2, 129) },
      { ("fdn"):sub(width % 3 + 1, width % 3 + 1), math.random() * bits },
      { "s" .. width, text },
      { "s", text },
      { "z", text },
      { "c" .. #text + math.random(0, 3), text },
      { "x" },
      { "Xi" .. width },
      { "!" .. (1 << width % 5) },
      { ("<>=! "):sub(width % 5 + 1, width % 5 + 1) },
    }
    return table.unpack(fields[math.random(#fields)])
  end

  it("agree with string.pack and string.unpack on random formats", function()
    local packed = 0
    for _ = 1, 1000 do
      local format, values, skip = "", {}, math.random(0, 9)
      for _ = 1, math.random(0, 6) do
        local option, value = random_field()
        format, values[#values + 1] = format .. option, value
      end
      local b = gmp.buffer(2500)
      b:fill(46)
      local prefix = ("."):rep(skip)
      local ok, text = pcall(string.pack, "c" .. skip .. format, prefix, table.unpack(values))
      local done, after = pcall(b.pack, b, skip + 1, format, table.unpack(values))
      assert(ok == done, format)
      text = ok and text or ""
      assert(b:string() == text .. ("."):rep(#b - #text), format)
      if ok then
        packed = packed + 1
        assert(after == #text + 1, format)
        assert.same({ format:unpack(text, skip + 1) }, { b:unpack(skip + 1, format) }, format)
      end
    end
    assert.is_true(packed > 300)
  end)

  it("refuse what does not fit, and write nothing then", function()
    local b = gmp.buffer "\255\255\255\255\255\255\255\255\1"
    raises("out of range", b.pack, b, 2, "i4i4i1", 1, 2, 3)
    raises("out of range", b.pack, b, 1, "c99999999999", "")
    raises("too large", b.pack, b, 1, "c" .. ("9"):rep(30), "")
    raises("number expected, got nil", b.pack, b, 1, "bb", 1)
    raises("invalid format option 'y'", b.unpack, b, 1, "y")
    raises("invalid next option", b.unpack, b, 1, "X")
    raises("out of range", b.unpack, b, 7, "i4")
    raises("out of range", b.unpack, b, 1, "s1")
    raises("out of range", b.unpack, b, 1, "s8")
    raises("unfinished string", b.unpack, b, 1, "z")
    raises("does not fit", b.unpack, b, 1, "<i9")
    assert.same({ -1, 1, 10 }, { b:unpack(1, "i8b") })
  end)
end)

describe("a view", function()
  for _, name in ipairs { "i8", "u8", "i16", "u16", "i32", "u32", "i64" } do
    it(("of %s holds its whole range and no more, at any address"):format(name), function()
      local bits, signed = tonumber(name:sub(2)), name:find "i"
      local least = signed and -1 << (bits - 1) or 0
      local most = signed and ~least or (1 << bits) - 1
      local b = gmp.buffer(1 + 3 * bits // 8)
      local view = b:slice(2):view(name)
      view[1], view[2.0], view[3] = least, 7.0, most
      assert.same({ least, 7, most }, { table.unpack(view) })
      local format = ((signed and "i" or "I") .. bits // 8):rep(3)
      assert.equal("\0" .. format:pack(least, 7, most), b:string())
      local below = bits < 64 and least - 1 or -1e19
      for _, value in ipairs { below, most + 1.0, 0.5, 0 / 0, "1", true } do
        raises("for a view of " .. name, function()
          view[2] = value
        end)
      end
      assert.equal(7, view[2])
    end)
  end

  it("of floats rounds as C does", function()
    local b = gmp.buffer(18)
    local narrow, wide = b:slice(2, 9):view "f32", b:slice(10):view "f64"
    narrow[1], narrow[2], wide[1] = 0.1, 1e300, 3
    assert.same({ (("f"):unpack(("f"):pack(0.1))), math.huge }, { narrow[1], narrow[2] })
    assert.same({ 1, "float", 3.0 }, { #wide, math.type(wide[1]), (b:unpack(10, "d")) })
  end)

  it("checks its index", function()
    local view = gmp.buffer(9):view "i32"
    for _, index in ipairs { 0, -1, 3, 1.5, 1 << 62, math.mininteger, math.maxinteger } do
      raises("out of range for a view of 2 elements", function()
        return view[index]
      end)
      raises("out of range for a view of 2 elements", function()
        view[index] = 0
      end)
    end
    raises("index must be an integer, got string", function()
      view["1"] = 0
    end)
    raises("invalid option 'u64'", gmp.buffer(8).view, gmp.buffer(8), "u64")
  end)

  it("works with ipairs, pairs and the table library", function()
    local view = gmp.buffer("\3\1\2"):view "u8"
    table.sort(view)
    assert.equal("1 2 3", table.concat(view, " "))
    for _, walk in ipairs { ipairs, pairs } do
      local seen = {}
      for index, value in walk(view) do
        seen[index] = value
      end
      assert.same({ 1, 2, 3 }, seen)
    end
  end)
end)
