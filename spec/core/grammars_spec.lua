-- Properties of the lpeg grammars, on random text. Each has a spec of its own for particular cases.
require "gmp"
local address = require "gmp.net.address"
local duration = require "gmp.duration"
local settings = require "gmp.settings"

local TRIALS = 1000

local function pick(list)
  return list[math.random(#list)]
end

local function space()
  return pick { "", "", " ", "  ", "\t", "\u{A0}" }
end

local function any_case(word)
  return pick { word, word:upper(), word:sub(1, 1):upper() .. word:sub(2) }
end

--- Inserts, deletes or repeats a few pieces.
local function mangle(text)
  for _ = 1, math.random(4) do
    local at = math.random(0, #text)
    local piece = pick {
      "",
      string.char(math.random(0, 255)),
      pick { ":", "::", ".", ",", "[", "]", "%", "=", '"', "-", "e", "#", "\n", "\0", "9" },
      text:sub(at, at + 3):rep(math.random(40)),
    }
    text = text:sub(1, at) .. piece .. text:sub(at + math.random(3))
  end
  return text
end

local function assert_explained(beginning, text, why)
  assert.matches("^" .. beginning .. "[^\n]+$", why, nil, nil, ("%q"):format(text))
end

describe("the grammar of durations", function()
  local units = {
    { 604800, "w", "weeks" },
    { 86400, "d", "day" },
    { 3600, "h", "hr", "hours" },
    { 60, "min", "minutes" },
    { 1, "s", "sec", "seconds" },
    { 1e-3, "ms", "milliseconds" },
    { 1e-6, "us", "usec" },
    { 1e-9, "ns" },
  }

  local function random_duration()
    local terms, seconds, first = {}, 0, math.random(#units)
    for i = first, math.min(#units, first + math.random(0, 3)) do
      local amount = math.random(0, 4000) / 8
      local number = pick { "%g", "%.3f", "%e" }
      local unit = any_case(units[i][math.random(2, #units[i])])
      table.insert(terms, math.random(#terms + 1), number:format(amount) .. space() .. unit)
      seconds = seconds + amount * units[i][1]
    end
    return space() .. table.concat(terms, pick { "", " ", ", ", " and " }) .. space(), seconds
  end

  it("adds up any terms, in any order and spelling", function()
    for _ = 1, TRIALS do
      local text, seconds = random_duration()
      assert.near(seconds, assert(duration.parse(text)), seconds * 1e-12, text)
    end
  end)

  it("gives any other text a time that is not negative, or a reason", function()
    for _ = 1, TRIALS do
      local text = mangle((random_duration()))
      local seconds, why = duration.parse(text)
      if seconds then
        assert.is_true(seconds >= 0, text)
      else
        assert_explained("invalid duration", text, why)
      end
    end
  end)
end)

describe("the grammar of addresses", function()
  local function repeated(count, separator, format, most)
    local parts = {}
    for i = 1, count do
      parts[i] = format:format(math.random(0, most))
    end
    return table.concat(parts, separator)
  end

  local function groups(count)
    return repeated(count, ":", pick { "%x", "%04X" }, 0xffff)
  end

  local function join(host, port)
    return (host:find ":" and "[%s]:%d" or "%s:%d"):format(host, port)
  end

  local function random_address()
    local before = math.random(0, 7)
    local host = pick {
      repeated(4, ".", "%d", 255),
      repeated(math.random(4), ".", "n-%d", 99),
      groups(8),
      groups(6) .. ":" .. repeated(4, ".", "%d", 255),
      groups(before) .. "::" .. groups(math.random(0, 7 - before)),
    }
    local port = math.random(0, 65535)
    return space() .. pick { "", "tcp://" } .. join(host, port) .. space(), host, port
  end

  it("finds the host and the port that were joined", function()
    for _ = 1, TRIALS do
      local text, host, port = random_address()
      assert.same({ host, port }, { address.split(text) })
      assert.equal(host, address.host(host))
    end
  end)

  it("gives any other text a reason, or parts that mean the same when joined again", function()
    for _ = 1, TRIALS do
      local text = mangle((random_address()))
      local host, port = address.split(text)
      if host then
        assert.matches("^[%w_.:%%-]*$", host)
        assert.same({ host, port }, { address.split(join(host, port)) })
      else
        assert_explained("invalid address", text, port)
      end
    end
  end)

  it("takes as an IPv6 address just what the C library does", function()
    local is_ipv6 = require("probe").is_ipv6
    for _ = 1, 10 * TRIALS do
      local pieces = {}
      for i = 1, math.random(9) do
        pieces[i] = pick { "0", "a", "fF", "1234", "7", "9", "c", "", "12345", "1.2.3.4", "1.2.3" }
      end
      local host = table.concat(pieces, ":")
      assert.equal(is_ipv6(host), address.split(("[%s]:1"):format(host)) ~= nil, host)
    end
  end)
end)

describe("the grammar of GMPDEBUG", function()
  local function random_settings()
    local parts, expected = {}, {}
    for name, choices in pairs {
      dump = { { "USR1", "USR1" }, { "'QUIT'", "QUIT" } },
      profile = { { "cpu-%p.svg", "cpu-7.svg" }, { '"a, b.txt"', "a, b.txt" } },
      schedtrace = { { "100ms", 0.1 }, { "2 s", 2 } },
      trace = { { "my trace.json", "my trace.json" }, { "“a=b;c”", "a=b;c" } },
    } do
      if math.random(3) > 1 then
        local choice = pick(choices)
        local setting = any_case(name) .. space() .. "=" .. space() .. choice[1]
        table.insert(parts, math.random(#parts + 1), setting)
        expected[name] = choice[2]
      end
    end
    return space() .. table.concat(parts, pick { ",", " ; ", " ", "\r\n" }) .. space(), expected
  end

  it("reads any settings, in any order and spelling", function()
    for _ = 1, TRIALS do
      local text, expected = random_settings()
      assert.same(expected, settings(text, 7), text)
    end
  end)

  it("reads any other text or says what is wrong", function()
    for _ = 1, TRIALS do
      local text = mangle((random_settings()))
      local ok, why = pcall(settings, text, 7)
      if not ok then
        assert_explained("GMPDEBUG: ", text, why)
      end
    end
  end)
end)
