-- Requests, each with the statuses that it gets when another follows it. They also seed the fuzzer.
local MULTIPART =
  '--b\r\nContent-Disposition: form-data; name="f"; filename="a.txt"\r\n\r\nx\r\n--b--\r\n'
local POST = "POST /p HTTP/1.1\r\nHost: a\r\n"
local CHUNKED = POST .. "Transfer-Encoding: chunked\r\n\r\n"

return {
  { "GET /users/a%2Fb?x=1&y=%20 HTTP/1.1\r\nHost: a\r\nA:  b c \r\nE:\r\nA: d\r\n\r\n", "200 200" },
  { '\r\nHEAD http://h:1/?stream HTTP/1.1\r\nHost: a\r\nCookie: a=1; b="2"\r\n\r\n', "200 200" },
  {
    'GET /?stream&echo=a HTTP/1.1\r\nHost: a\r\nRange: bytes=5-\r\nIf-Range: "tag"\r\n\r\n',
    "200 200",
  },
  { "\r\nGET /users/é?echo=日本 HTTP/1.1\r\nA: é\r\nHost: a\r\n\r\n", "200 200" },
  { "GET http://é/ HTTP/1.1\r\nHost: a\r\n\r\n", "400" },
  { "GET /é éHTTP/1.1\r\nHost: a\r\n\r\n", "400" },
  { "GET /é HTTP/1.1\r\né: b\r\nHost: a\r\n\r\n", "400" },
  { "GET / HTTP/1.0\r\nIf-Modified-Since: Sun, 06 Nov 1994 08:49:37 GMT\r\n\r\n", "200" },
  { "GET / HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n", "200 200" },
  { "GET / HTTP/1.1\r\nHost: a\r\nConnection: keep-alive, close\r\n\r\n", "200" },
  {
    POST .. "Content-Type: application/x-www-form-urlencoded\r\nContent-Length: 7\r\n\r\na=1&b=2",
    "200 200",
  },
  {
    POST
      .. "Content-Type: multipart/form-data; boundary=b\r\nContent-Length: "
      .. #MULTIPART
      .. "\r\n\r\n"
      .. MULTIPART,
    "200 200",
  },
  { POST .. "Expect: 100-continue\r\nContent-Length: 2\r\n\r\nhi", "200 200" },
  { POST .. "Connection: upgrade\r\nUpgrade: h2c\r\nContent-Length: 2\r\n\r\nhi", "200 200" },
  { CHUNKED .. '2;c="d"\r\nhi\r\n00A\r\n0123\r\n6789\r\n0\r\nT: v\r\n\r\n', "200 200" },
  { CHUNKED:gsub("/p", "/?skip") .. "2\r\nhi\r\n0\r\n\r\n", "200 200" },
  { CHUNKED .. "2\r\nhi\n0\r\n\r\n", "400" },
  { CHUNKED .. "2\r\nhi\r\n7CF\r\n", "413" },
  { POST .. "Content-Length: 2\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", "400" },
  { POST .. "A: b\r\n c\r\n\r\n", "400" },
  { POST .. "A: " .. ("a"):rep(600) .. "\r\n\r\n", "431" },
  { "GET /?echo=%0D%0Aa:b HTTP/1.1\r\nHost: a\r\n\r\n", "500" },
}
