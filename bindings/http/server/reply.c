/* reply.c: writes the head of a reply.
 *
 * Invariants:
 *   - No name or value from a handler can end its line, so none can add a header or a reply.
 *   - The framing is ours: a handler's Content-Length is checked, and never copied.
 */
#include <time.h>

#include "http/headers.h"
#include "http/server/server.h"

/* clang-format off */
#define STATUSES(X) \
  X(101, "Switching Protocols") X(200, "OK") X(201, "Created") X(202, "Accepted") \
  X(203, "Non-Authoritative Information") X(204, "No Content") X(205, "Reset Content") \
  X(206, "Partial Content") X(300, "Multiple Choices") X(301, "Moved Permanently") \
  X(302, "Found") X(303, "See Other") X(304, "Not Modified") X(307, "Temporary Redirect") \
  X(308, "Permanent Redirect") X(400, "Bad Request") X(401, "Unauthorized") \
  X(402, "Payment Required") X(403, "Forbidden") X(404, "Not Found") \
  X(405, "Method Not Allowed") X(406, "Not Acceptable") X(408, "Request Timeout") \
  X(409, "Conflict") X(410, "Gone") X(411, "Length Required") X(412, "Precondition Failed") \
  X(413, "Content Too Large") X(414, "URI Too Long") X(415, "Unsupported Media Type") \
  X(416, "Range Not Satisfiable") X(417, "Expectation Failed") X(421, "Misdirected Request") \
  X(422, "Unprocessable Content") X(426, "Upgrade Required") X(428, "Precondition Required") \
  X(429, "Too Many Requests") X(431, "Request Header Fields Too Large") \
  X(451, "Unavailable For Legal Reasons") X(500, "Internal Server Error") \
  X(501, "Not Implemented") X(502, "Bad Gateway") X(503, "Service Unavailable") \
  X(504, "Gateway Timeout") X(505, "HTTP Version Not Supported")
/* clang-format on */

void gmprt_http_reject(const gmprt_http_reply *reply, const char *format, ...) {
  lua_State *L = reply->L;
  va_list arguments;
  va_start(arguments, format);
  const char *problem = lua_pushvfstring(L, format, arguments);
  va_end(arguments);
  lua_pushfstring(L, "bad reply to %s: %s", gmprt_http_push_summary(L, reply->subject), problem);
  lua_error(L);
  abort();
}

static void put(const gmprt_http_reply *reply, const char *bytes, size_t size) {
  gmprt_http_put(reply->L, reply->output, bytes, size);
}

#define PUT(reply, literal) put(reply, literal, sizeof(literal) - 1)

void gmprt_http_put_number(lua_State *L, gmprt_buffer *output, uint64_t number, unsigned base) {
  char digits[20];
  size_t start = sizeof digits;
  do {
    digits[--start] = "0123456789abcdef"[number % base];
    number /= base;
  } while (number > 0);
  gmprt_http_put(L, output, digits + start, sizeof digits - start);
}

static const char *status_line(int status) {
  switch (status) {
#define LINE(code, phrase)                                                                         \
  case code:                                                                                       \
    return "HTTP/1.1 " #code " " phrase "\r\n";
    STATUSES(LINE)
  default:
    return NULL;
  }
}

static void put_status(const gmprt_http_reply *reply) {
  const char *line = status_line(reply->status);
  if (line) {
    gmprt_http_put_text(reply->L, reply->output, line);
    return;
  }
  PUT(reply, "HTTP/1.1 ");
  gmprt_http_put_number(reply->L, reply->output, (uint64_t)reply->status, 10);
  PUT(reply, " \r\n");
}

/* Dates. ISO C's gmtime is not for several threads, and strftime follows the locale. */

static bool is_leap(int year) { return year % 4 == 0 && (year % 100 != 0 || year % 400 == 0); }

static int days_in(int month, int year) {
  static const uint8_t days[] = {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
  return days[month] + (month == 1 && is_leap(year));
}

static void set_date(gmprt_http_date *date, int64_t seconds) {
  enum { DAY = 24 * 3600 };
  const int64_t last = INT64_C(253402300799); /* Of the year 9999. */
  date->seconds = seconds;
  seconds = seconds < 0 ? 0 : seconds > last ? last : seconds;
  int day = (int)(seconds / DAY), weekday = day % 7, time = (int)(seconds % DAY);
  int year = 1970, month = 0;
  for (; day >= 365 + is_leap(year); year++)
    day -= 365 + is_leap(year);
  for (; month < 11 && day >= days_in(month, year); month++)
    day -= days_in(month, year);
  char text[96];
  (void)snprintf(text, sizeof text, "%.3s, %02d %.3s %04d %02d:%02d:%02d GMT",
                 &"ThuFriSatSunMonTueWed"[3 * weekday], day + 1,
                 &"JanFebMarAprMayJunJulAugSepOctNovDec"[3 * month], year, time / 3600,
                 time / 60 % 60, time % 60);
  memcpy(date->text, text, sizeof date->text);
}

/* date(seconds) */
int gmprt_http_format_date(lua_State *L) {
  gmprt_http_date date;
  set_date(&date, luaL_checkinteger(L, 1));
  lua_pushstring(L, date.text);
  return 1;
}

static void put_date(const gmprt_http_reply *reply) {
  int64_t now = time(NULL);
  if (now != reply->date->seconds || !reply->date->text[0])
    set_date(reply->date, now);
  PUT(reply, "Date: ");
  put(reply, reply->date->text, GMPRT_HTTP_DATE_SIZE);
  PUT(reply, "\r\n");
}

/* The handler's headers */

typedef struct text {
  const char *bytes;
  size_t size;
} text;

/* Which of those that have a default it has given. */
typedef struct given {
  bool date, type;
} given;

static bool is(text self, const char *word) { return gmprt_http_is(self.bytes, self.size, word); }

/* The value is on top of the stack. A reply to HEAD, or a 304, may state that of another's body. */
static void note_length(gmprt_http_reply *reply) {
  lua_State *L = reply->L;
  int is_integer;
  lua_Integer length = lua_tointegerx(L, -1, &is_integer);
  bool is_for_other = reply->request->method == HTTP_HEAD || reply->status == 304;
  int64_t actual = reply->length < 0 && !reply->is_stream ? 0 : reply->length;
  if (!is_integer || length < 0)
    gmprt_http_reject(reply, "its Content-Length must be a number of bytes");
  if (actual >= 0 && length != actual && !(is_for_other && actual == 0))
    gmprt_http_reject(reply, "its Content-Length is %I, but its body has %I bytes", length,
                      (lua_Integer)actual);
  reply->length = length;
}

/* Returns whether the header is about the framing, which is written later. */
static bool note_framing(gmprt_http_reply *reply, text name, text value) {
  if (is(name, "content-length")) {
    note_length(reply);
    return true;
  }
  if (is(name, "transfer-encoding")) {
    if (!is(value, "chunked"))
      gmprt_http_reject(reply, "it cannot choose its Transfer-Encoding: use Content-Encoding");
    return true;
  }
  bool closes = is(value, "close");
  if (!is(name, "connection") || !(closes || is(value, "keep-alive")))
    return false;
  reply->closes |= closes;
  return true;
}

/* The value is on top of the stack. */
static void put_header(gmprt_http_reply *reply, text name) {
  lua_State *L = reply->L;
  text value;
  value.bytes = lua_tolstring(L, -1, &value.size);
  if (!value.bytes)
    gmprt_http_reject(reply, "its header '%s' must be a string or a list of them, not a %s",
                      name.bytes, luaL_typename(L, -1));
  if (gmprt_http_has_control(value.bytes, value.size))
    gmprt_http_reject(reply, "its header '%s' has a line break or a control character", name.bytes);
  if (!note_framing(reply, name, value)) {
    put(reply, name.bytes, name.size);
    PUT(reply, ": ");
    put(reply, value.bytes, value.size);
    PUT(reply, "\r\n");
  }
}

/* The value is on top of the stack. `false` only takes the default away. */
static void put_values(gmprt_http_reply *reply, text name) {
  lua_State *L = reply->L;
  int type = lua_type(L, -1);
  if (type == LUA_TTABLE) {
    for (lua_Integer i = 1; lua_rawgeti(L, -1, i) != LUA_TNIL; i++) {
      put_header(reply, name);
      lua_pop(L, 1);
    }
    lua_pop(L, 1);
  } else if (type != LUA_TBOOLEAN || lua_toboolean(L, -1)) {
    put_header(reply, name);
  }
}

static given put_headers(gmprt_http_reply *reply) {
  lua_State *L = reply->L;
  given has = {0};
  gmprt_http_capitals capitals = {0};
  for (lua_pushnil(L); lua_next(L, reply->headers); lua_pop(L, 1)) {
    text name = {0};
    if (lua_type(L, -2) == LUA_TSTRING)
      name.bytes = lua_tolstring(L, -2, &name.size);
    if (!gmprt_http_is_token(name.bytes, name.size))
      gmprt_http_reject(reply, "its headers must be keyed by names such as \"Content-Type\", which "
                               "have no space, colon or line break");
    has.date |= is(name, "date");
    has.type |= is(name, "content-type");
    if (!gmprt_http_is_replaced(L, reply->headers, &capitals, name.bytes, name.size))
      put_values(reply, name);
  }
  return has;
}

/* The rest of the head */

static void put_framing(gmprt_http_reply *reply) {
  bool is_head = reply->request->method == HTTP_HEAD;
  if (reply->length < 0 && !reply->is_stream && !is_head)
    reply->length = 0;
  if (reply->length >= 0) {
    reply->framing = GMPRT_HTTP_BY_LENGTH;
    PUT(reply, "Content-Length: ");
    gmprt_http_put_number(reply->L, reply->output, (uint64_t)reply->length, 10);
    PUT(reply, "\r\n");
  } else if (reply->is_stream && !reply->request->is_old) {
    reply->framing = GMPRT_HTTP_BY_CHUNKS;
    PUT(reply, "Transfer-Encoding: chunked\r\n");
  } else if (!is_head) {
    reply->framing = GMPRT_HTTP_BY_CLOSING;
    reply->closes = true;
  }
  if (is_head)
    reply->framing = GMPRT_HTTP_NO_BODY;
}

/* A body is plain text unless it says otherwise, so that no browser takes users' text for a page.
 */
GMPRT_HOT void gmprt_http_put_head(gmprt_http_reply *reply) {
  bool may_have_body = reply->status >= 200 && reply->status != 204 && reply->status != 304;
  bool has_body = may_have_body && (reply->is_stream || reply->length > 0);
  put_status(reply);
  given has = reply->headers ? put_headers(reply) : (given){0};
  if (!has.date)
    put_date(reply);
  if (has_body && !has.type)
    PUT(reply, "Content-Type: text/plain; charset=utf-8\r\n");
  reply->framing = GMPRT_HTTP_NO_BODY;
  if (may_have_body)
    put_framing(reply);
  if (reply->closes)
    PUT(reply, "Connection: close\r\n");
  else if (reply->request->is_old)
    PUT(reply, "Connection: keep-alive\r\n");
  PUT(reply, "\r\n");
}

void gmprt_http_put_refusal(gmprt_http_reply *reply, const char *reason) {
  reply->closes = true;
  reply->length = (int64_t)strlen(reason) + 1;
  gmprt_http_put_head(reply);
  if (reply->framing != GMPRT_HTTP_NO_BODY) {
    gmprt_http_put_text(reply->L, reply->output, reason);
    PUT(reply, "\n");
  }
}
