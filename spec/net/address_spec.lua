require "gmp"
local address = require "gmp.net.address"

describe("an address", function()
  for text, expected in pairs {
    ["127.0.0.1:80"] = { "127.0.0.1", 80 },
    ["[::1]:65535"] = { "::1", 65535 },
    ["[2001:DB8:0:0:0:0:0:1]:1"] = { "2001:DB8:0:0:0:0:0:1", 1 },
    ["[::ffff:127.0.0.1]:1"] = { "::ffff:127.0.0.1", 1 },
    ["[fe80::1%eth0]:1"] = { "fe80::1%eth0", 1 },
    ["[::]:0"] = { "::", 0 },
    [":8080"] = { "", 8080 },
    ["*:8080"] = { "", 8080 },
    ["Example.ORG.:0443"] = { "Example.ORG.", 443 },
    ["3com_1.example:1"] = { "3com_1.example", 1 },
    ["1.2.3.4.example:1"] = { "1.2.3.4.example", 1 },
    ["\u{FEFF} localhost :\u{A0}80\r\n"] = { "localhost", 80 },
    ["TCP://localhost:80/"] = { "localhost", 80 },
  } do
    it(("may be written %q"):format(text), function()
      assert.same(expected, { address.split(text) })
    end)
  end

  for text, why in pairs {
    [""] = "it is empty",
    ["8080"] = "write :8080 for every interface",
    ["localhost"] = "it has no port",
    ["[::1]"] = "it has no port",
    ["localhost:"] = "the port must be a number",
    ["localhost:http"] = "the port must be a number",
    ["localhost:65536"] = "the port must be a number",
    ["localhost:-1"] = "the port must be a number",
    ["localhost:8,080"] = "the port must be a number",
    ["::1:80"] = "goes in brackets",
    ["[localhost]:80"] = "brackets must hold an IPv6 address",
    ["[1:2:3]:80"] = "brackets must hold an IPv6 address",
    ["[1.2.3.4::1]:80"] = "brackets must hold an IPv6 address",
    ["[1::2::3]:80"] = "brackets must hold an IPv6 address",
    ["127.1:80"] = "four numbers",
    ["010.0.0.1:80"] = "without leading zeros",
    ["256.0.0.1:80"] = "four numbers",
    ["0x7f000001:80"] = "four numbers",
    ["bücher.example:80"] = "xn--",
    ["localhost\0.example:80"] = "a host is a name",
    ["http://localhost:80"] = "it begins with http://",
    ["https://localhost/x"] = "it is a URL",
    ["/run/app.sock"] = 'needs the network "unix"',
    [("a"):rep(600) .. ":1"] = "it is too long",
  } do
    it(("is refused as %q"):format(text:sub(1, 30)), function()
      local host, message = address.split(text)
      assert.is_nil(host)
      assert.matches(why, message, 1, true)
    end)
  end
end)

describe("a host", function()
  it("loses its spaces and brackets", function()
    assert.equal("localhost", address.host " localhost\n")
    assert.equal("::1", address.host "[::1]")
    assert.equal("::1", address.host "::1")
  end)

  it("has no port", function()
    assert.matches("leave out the port", select(2, address.host "localhost:80"))
  end)
end)

describe("a network", function()
  it("may be written in either case", function()
    assert.equal("tcp", address.network " TCP ")
  end)

  it("points from udp to net.udp", function()
    assert.matches("use net.udp", select(2, address.network "udp"))
  end)
end)
