local http = require "gmp.http"
local serving = require "spec.support.serving"
local sockets = require "spec.support.sockets"

local ENCODED, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data; boundary=B"

local function form_of(content_type, body)
  local results
  local server <close> = serving.start(function(request)
    results = table.pack(request:form())
    assert.is_true(results[1] == request:form() and request:body() == body)
    return 204
  end)
  server:ask("POST /", { content_type and "Content-Type: " .. content_type }, body)
  return table.unpack(results, 1, results.n)
end

local function part(disposition, data)
  return ("--B\r\nContent-Disposition: form-data; %s\r\n\r\n%s\r\n"):format(disposition, data)
end

describe("request:form", function()
  it("reads a URL-encoded body", function()
    local form =
      form_of("Application/X-WWW-Form-Urlencoded ; charset=UTF-8", "a=1+%2B+1&b&a=%C3%A9")
    assert.same({ a = "1 + 1", b = "" }, form)
    assert.same({ "1 + 1", "é" }, http.all(form, "a"))
    assert.same({}, form_of(ENCODED, ""))
  end)

  it("reads a multipart body, with its files", function()
    local data = sockets.noise(100000) .. "\r\n--\r\n-B\r\n\r\n"
    local form = form_of(
      'multipart/form-data; charset=utf-8; Boundary="B"',
      "preamble\r\n"
        .. part('name="title"', "two\r\nlines")
        .. part("NAME=plain", "")
        .. part('name="a;\\"b%22"', "quoted")
        .. part('filename="C:\\dir\\one.bin"; name="file"', data)
        .. part('name="file"; filename="../../two.txt"\r\ncontent-type: text/plain', "2")
        .. "--B--\r\nepilogue"
    )
    local files = http.all(form, "file")
    assert.is_true(files[1] == form.file and form.file.data == data)
    assert.same(
      { "one.bin", "application/octet-stream" },
      { form.file.filename, form.file.content_type }
    )
    assert.same({ filename = "two.txt", content_type = "text/plain", data = "2" }, files[2])
    form.file = nil
    assert.same({ title = "two\r\nlines", plain = "", ['a;"b"'] = "quoted" }, form)
    assert.same({}, form_of(MULTIPART, "--B--"))
  end)

  it("says why a body is no form", function()
    for _, case in ipairs {
      { nil, "a=1", "not a form" },
      { "application/json", "{}", "not a form" },
      { "multipart/form-data", "", "needs a boundary" },
      { MULTIPART, "", "lacks a boundary" },
      { MULTIPART, part("name=a", "cut short"), "lacks a boundary" },
      { MULTIPART, "--B\nContent-Disposition: form-data; name=a\n\n1\n--B--", "line break" },
      { MULTIPART, part("filename=a", "") .. "--B--", "lacks a name" },
      { MULTIPART, part("name=a\r\nno colon", "") .. "--B--", "malformed" },
      { MULTIPART, part("name=a", ""):rep(10001) .. "--B--", "more than 10000 fields" },
      { ENCODED, ("a&"):rep(10001), "more than 10000 fields" },
    } do
      local form, why = form_of(case[1], case[2])
      assert.is_nil(form)
      assert.matches(case[3], why)
    end
  end)

  it("ends on megabytes that would make a careless parser quadratic", function()
    local size = 1 << 20
    assert.same({}, form_of(ENCODED, ("&"):rep(size)))
    for _, filler in ipairs { ";", " ", '; a="', "\\", "\r\nA: b", "\r\n--" } do
      assert.is_nil((form_of(MULTIPART, part("x" .. filler:rep(size // #filler), "") .. "--B--")))
    end
  end)
end)
