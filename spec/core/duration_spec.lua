local parse = dofile("lua/gmp/duration.lua").parse

describe("gmp.duration", function()
  it("can be required before gmp", function()
    local script = 'io.write(tostring(require("gmp.duration").parse "2m"))'
    local result = require("gmp").process.run { require("spec.support").lua, "-e", script }
    assert.equal("120.0", result.stdout .. result.stderr)
  end)
end)

describe("a duration", function()
  for text, seconds in pairs {
    ["250ms"] = 0.25,
    ["100ms"] = 0.1,
    ["1h30m"] = 5400,
    ["1h 30m 15s"] = 5415,
    ["1.5 s"] = 1.5,
    [".5s"] = 0.5,
    ["2.s"] = 2,
    ["1e3ms"] = 1,
    ["1e-3 s"] = 0.001,
    ["2 min"] = 120,
    ["2 min."] = 120,
    ["2 Minutes, and 10 seconds"] = 130,
    ["1 hour, 1 minute"] = 3660,
    ["10 MS"] = 0.01,
    ["7ns"] = 7e-9,
    ["3us"] = 3e-6,
    ["3\u{B5}s"] = 3e-6,
    ["3\u{3BC}s"] = 3e-6,
    ["1w2d"] = 9 * 86400,
    ["+5s"] = 5,
    ["0"] = 0,
    ["-0s"] = 0,
    ["  5s\r\n"] = 5,
    ["\u{FEFF}5\u{A0}s"] = 5,
    ["99999999999999999999h"] = 1e20 * 3600e9 / 1e9,
  } do
    it(("%q is %g seconds"):format(text, seconds), function()
      assert.same({ seconds }, { parse(text) })
    end)
  end

  for text, reason in pairs {
    ["5"] = "5 has no unit: write 5s or 5ms",
    ["1h30"] = "30 has no unit",
    ["1 000 ms"] = "1 has no unit",
    ["1,5s"] = "the comma in 1,5 is ambiguous",
    ["1,500 ms"] = "the comma in 1,500 is ambiguous",
    ["1.2.3s"] = "1.2.3 is not a number",
    ["1:30"] = "a colon could follow hours or minutes",
    ["3M"] = "minutes or months",
    ["2 months"] = "unknown unit 'months'",
    ["1m30m"] = "the unit 'm' is given twice",
    ["-1s"] = "must not be negative",
    ["\u{2212}1s"] = "must not be negative",
    [""] = "empty",
    [" \r\n"] = "empty",
    ["soon"] = "expected numbers with units",
    ["1s\0"] = "expected numbers with units",
    ["1-2s"] = "expected numbers with units",
  } do
    it(("%q is refused with the reason"):format(text), function()
      local seconds, why = parse(text)
      assert.is_nil(seconds)
      assert.matches(reason, why, 1, true)
    end)
  end

  it("is quoted on one line in the message", function()
    assert.matches('^invalid duration "5\\n": [^\n]*$', select(2, parse "5\n"))
  end)

  it("is refused at once when absurdly long", function()
    assert.same({ nil, "invalid duration: longer than 256 bytes" }, { parse(("1s"):rep(1e6)) })
  end)

  it("must be a string", function()
    assert.error_matches(function()
      parse(5)
    end, "string expected, got number")
  end)
end)
