/* reader.c: llhttp's callbacks, and the checks that llhttp leaves to a server. See reader.h. */
#include "http/server/reader.h"

/* A chunk of one byte needs five more around it. This leaves room for a short extension. */
enum { FRAMING_PER_BYTE = 16 };

static const char bad_line_end[] = "Each line must end with CRLF";

static gmprt_http_reader *reader_of(llhttp_t *parser) { return (gmprt_http_reader *)parser; }
static char *start_of(const gmprt_http_reader *self) {
  return self->input.bytes + self->input.start;
}
static size_t end_of(gmprt_http_span span) { return (size_t)span.start + span.size; }

static gmprt_http_span span_of(size_t start, size_t end) {
  return (gmprt_http_span){(uint16_t)start, (uint16_t)(end - start)};
}

gmprt_status gmprt_http_refuse(gmprt_http_reader *reader, int status, const char *reason) {
  if (!reader->refusal) {
    reader->refusal = status;
    reader->reason = reason;
  }
  return GMPRT_PROTOCOL;
}

/* For a callback. */
static int stop(gmprt_http_reader *self, int status, const char *reason) {
  gmprt_http_refuse(self, status, reason);
  return -1;
}

/* Whether somebody is typing. llhttp stops at a bare line feed or just after it. */
static bool stopped_at_line_feed(const gmprt_http_reader *self) {
  const char *start = start_of(self), *at = llhttp_get_error_pos(&self->parser);
  const char *end = start + gmprt_buffer_length(&self->input);
  for (const char *c = at > start + 1 ? at - 1 : start + 1; c <= at && c < end; c++)
    if (*c == '\n' && c[-1] != '\r')
      return true;
  return false;
}

static gmprt_status refuse_as_parser(gmprt_http_reader *self, llhttp_errno_t error) {
  bool is_version = error == HPE_INVALID_VERSION || error == HPE_PAUSED_H2_UPGRADE;
  const char *reason =
      stopped_at_line_feed(self) ? bad_line_end : llhttp_get_error_reason(&self->parser);
  return gmprt_http_refuse(self, is_version ? 505 : 400, reason);
}

/* The head. llhttp gives a span in several pieces if it came in several reads. */

static int on_begin(llhttp_t *parser) {
  reader_of(parser)->phase = GMPRT_HTTP_HEAD;
  return 0;
}

static void extend(const gmprt_http_reader *self, gmprt_http_span *span, const char *at,
                   size_t size) {
  size_t start = (size_t)(at - start_of(self));
  if (size > 0)
    *span = span_of(span->size > 0 ? span->start : start, start + size);
}

static int on_target(llhttp_t *parser, const char *at, size_t size) {
  extend(reader_of(parser), &reader_of(parser)->head.target, at, size);
  return 0;
}

static int on_name(llhttp_t *parser, const char *at, size_t size) {
  gmprt_http_reader *self = reader_of(parser);
  int count = self->head.field_count;
  if (self->phase != GMPRT_HTTP_HEAD || size == 0)
    return 0;
  if (count == 0 || at != start_of(self) + end_of(self->fields[count - 1].name)) {
    if (count == GMPRT_HTTP_MAX_FIELDS)
      return stop(self, 431, "There are too many headers");
    self->fields[count] = (gmprt_http_field){0};
    self->head.field_count++;
  }
  extend(self, &self->fields[self->head.field_count - 1].name, at, size);
  return 0;
}

static int on_value(llhttp_t *parser, const char *at, size_t size) {
  gmprt_http_reader *self = reader_of(parser);
  if (self->phase == GMPRT_HTTP_HEAD && self->head.field_count > 0)
    extend(self, &self->fields[self->head.field_count - 1].value, at, size);
  return 0;
}

static int on_end(llhttp_t *parser) {
  (void)parser;
  return HPE_PAUSED;
}

/* Checking a whole head */

static bool is_blank(char c) { return c == ' ' || c == '\t'; }

/* Some releases of llhttp let a line be folded, or end without CRLF. Returns where the next line
 * begins, or 0 unless this field is the whole line that begins at `start`. */
static size_t check_line(const char *head, size_t size, size_t start, gmprt_http_field *field) {
  size_t colon = end_of(field->name);
  const char *end = memchr(head + colon, '\r', size - colon);
  if (field->name.start != start || head[colon] != ':' || !end || end + 1 == head + size ||
      end[1] != '\n' || end_of(field->value) > (size_t)(end - head) ||
      memchr(head + colon, '\n', (size_t)(end - head) - colon))
    return 0;
  while (field->value.size > 0 && is_blank(head[end_of(field->value) - 1]))
    field->value.size--;
  return (size_t)(end - head) + 2;
}

static gmprt_status check_lines(gmprt_http_reader *self, const char *head) {
  const char *version = self->head.is_old ? " HTTP/1.0\r\n" : " HTTP/1.1\r\n";
  enum { VERSION_SIZE = sizeof " HTTP/1.1\r\n" - 1 };
  size_t size = self->head.size, next = end_of(self->head.target) + VERSION_SIZE;
  if (self->parser.http_major != 1)
    return gmprt_http_refuse(self, 505, "Only HTTP/1.1 and HTTP/1.0 are spoken here");
  if (next > size || memcmp(head + next - VERSION_SIZE, version, VERSION_SIZE) != 0)
    return gmprt_http_refuse(self, 400, "The request line is malformed");
  for (int i = 0; i < self->head.field_count && next > 0; i++)
    next = check_line(head, size, next, &self->fields[i]);
  if (next + 2 != size || head[next] != '\r' || head[next + 1] != '\n')
    return gmprt_http_refuse(self, 400, "Each header must be one line that ends with CRLF");
  return GMPRT_OK;
}

static int hex_digit(char c) {
  char letter = gmprt_http_lower(c);
  return c >= '0' && c <= '9' ? c - '0' : letter >= 'a' && letter <= 'f' ? letter - 'a' + 10 : -1;
}

int gmprt_http_unescape(const char *text, size_t size) {
  if (size < 3 || hex_digit(text[1]) < 0 || hex_digit(text[2]) < 0)
    return -1;
  return 16 * hex_digit(text[1]) + hex_digit(text[2]);
}

gmprt_http_target gmprt_http_split_target(const char *head, gmprt_http_span target) {
  gmprt_http_target parts = {0};
  size_t start = target.start, at = start, end = end_of(target);
  const char *colon = head[at] == '/' ? NULL : memchr(head + at, ':', target.size);
  if (colon && head + end - colon > 2 && colon[1] == '/' && colon[2] == '/') {
    start = at = (size_t)(colon - head) + 3;
    while (at < end && head[at] != '/' && head[at] != '?' && head[at] != '#')
      at++;
    parts.authority = span_of(start, at);
    start = at;
  }
  while (at < end && head[at] != '?' && head[at] != '#')
    at++;
  parts.path = span_of(start, at);
  if (at < end && head[at] == '?') {
    const char *fragment = memchr(head + at, '#', end - at);
    parts.query = span_of(at + 1, fragment ? (size_t)(fragment - head) : end);
  }
  return parts;
}

/* It must not be able to change the meaning of a URL that a handler builds from it. */
static bool is_host(const char *head, gmprt_http_span span) {
  for (size_t i = span.start; i < end_of(span); i++) {
    char c = head[i];
    bool is_usual = (c >= 'a' && c <= 'z') || (c >= '0' && c <= ':') || c == '.';
    if (!is_usual && !(c >= 'A' && c <= 'Z') && !(c && strchr("-_~%[]!$&'()*+,;=", c)))
      return false;
  }
  return true;
}

static gmprt_status check_target(gmprt_http_reader *self, const char *head) {
  if (self->head.method == HTTP_CONNECT)
    return gmprt_http_refuse(self, 501, "This is not a proxy");
  gmprt_http_target parts = gmprt_http_split_target(head, self->head.target);
  bool is_star = self->head.method == HTTP_OPTIONS && self->head.target.size == 1;
  if (parts.authority.size > 0 ? !is_host(head, parts.authority)
                               : head[self->head.target.start] != '/' && !is_star)
    return gmprt_http_refuse(self, 400, "The target must be a path or a URL");
  for (size_t i = parts.path.start, end = end_of(parts.path); i < end; i++)
    if (head[i] == '%' && gmprt_http_unescape(head + i, end - i) <= 0)
      return gmprt_http_refuse(self, 400, "The path has a % that is no escape, or a zero byte");
  return GMPRT_OK;
}

static bool span_is(const char *head, gmprt_http_span span, const char *word) {
  return gmprt_http_is(head + span.start, span.size, word);
}

typedef struct field_counts {
  int hosts, lengths, codings;
} field_counts;

static void check_field(gmprt_http_reader *self, const char *head, gmprt_http_field field,
                        field_counts *counts) {
  if (span_is(head, field.name, "host")) {
    counts->hosts++;
    if (!is_host(head, field.value))
      gmprt_http_refuse(self, 400, "The Host header is malformed");
  } else if (span_is(head, field.name, "content-length")) {
    counts->lengths++;
  } else if (span_is(head, field.name, "transfer-encoding")) {
    counts->codings++;
    if (!span_is(head, field.value, "chunked"))
      gmprt_http_refuse(self, self->parser.flags & F_CHUNKED ? 501 : 400,
                        "The only transfer coding is chunked");
  } else if (span_is(head, field.name, "expect") && !self->head.is_old) {
    self->expects_continue = true;
    if (!span_is(head, field.value, "100-continue"))
      gmprt_http_refuse(self, 417, "The only expectation is 100-continue");
  }
}

static gmprt_status check_fields(gmprt_http_reader *self, const char *head) {
  field_counts counts = {0};
  bool is_chunked = self->parser.flags & F_CHUNKED;
  bool has_length = self->parser.flags & F_CONTENT_LENGTH;
  for (int i = 0; i < self->head.field_count; i++)
    check_field(self, head, self->fields[i], &counts);
  if (counts.hosts > 1 || (counts.hosts == 0 && !self->head.is_old))
    return gmprt_http_refuse(self, 400, "There must be one Host header");
  if (counts.codings != is_chunked || counts.lengths != has_length ||
      (is_chunked && (has_length || self->head.is_old)))
    return gmprt_http_refuse(self, 400, "The length of the body is ambiguous");
  if (self->parser.content_length > self->limits.body)
    return gmprt_http_refuse(self, 413, "The body is too long");
  return self->refusal ? GMPRT_PROTOCOL : GMPRT_OK;
}

static gmprt_status end_head(gmprt_http_reader *self) {
  llhttp_t *parser = &self->parser;
  const char *head = start_of(self);
  self->head.size = (uint32_t)(llhttp_get_error_pos(parser) - head);
  self->head.method = parser->method;
  self->head.is_old = parser->http_minor == 0;
  self->head.keeps_alive =
      llhttp_should_keep_alive(parser) && !(parser->flags & F_CONNECTION_CLOSE);
  if (check_lines(self, head) || check_target(self, head) || check_fields(self, head))
    return GMPRT_PROTOCOL;
  bool has_body = (parser->flags & F_CHUNKED) || parser->content_length > 0;
  self->phase = has_body ? GMPRT_HTTP_BODY : GMPRT_HTTP_DONE;
  self->expects_continue &= has_body;
  self->input.start += self->head.size;
  if (has_body)
    llhttp_resume(parser);
  return GMPRT_OK;
}

static gmprt_status refuse_long_head(gmprt_http_reader *self) {
  if (self->head.field_count == 0 && self->head.target.size > 0)
    return gmprt_http_refuse(self, 414, "The target is too long");
  return gmprt_http_refuse(self, 431, "The headers are too long");
}

/* llhttp refuses a target that is not ASCII, but curl sends a query as it was typed. So llhttp is
 * shown a letter in place of each such byte. Only one line is searched for them. */
static llhttp_errno_t parse_head(gmprt_http_reader *self, char *at, const char *end) {
  char *c = at;
  while (c < end && (*c == '\r' || *c == '\n'))
    c++;
  for (; c < end && *c != '\n'; c++) {
    char byte = *c;
    if (gmprt_likely((unsigned char)byte < 0x80))
      continue;
    llhttp_errno_t error = llhttp_execute(&self->parser, at, (size_t)(c - at));
    if (self->head.target.size > 0 && start_of(self) + end_of(self->head.target) == c)
      *c = 'x';
    error = error == HPE_OK ? llhttp_execute(&self->parser, c, 1) : error;
    *c = byte;
    if (error != HPE_OK)
      return error;
    at = c + 1;
  }
  return llhttp_execute(&self->parser, at, (size_t)(end - at));
}

/* Until the head is whole, its `size` is what llhttp has seen. */
gmprt_status gmprt_http_read_head(gmprt_http_reader *reader, const char **bytes) {
  size_t length = gmprt_buffer_length(&reader->input), seen = reader->head.size;
  length = length < reader->limits.head ? length : reader->limits.head;
  if (reader->refusal || length == seen)
    return reader->refusal ? GMPRT_PROTOCOL : GMPRT_PENDING;
  *bytes = start_of(reader);
  llhttp_errno_t error = parse_head(reader, start_of(reader) + seen, *bytes + length);
  reader->head.size = (uint32_t)length;
  if (error == HPE_PAUSED)
    return end_head(reader);
  if (error != HPE_OK)
    return refuse_as_parser(reader, error);
  return length < reader->limits.head ? GMPRT_PENDING : refuse_long_head(reader);
}

/* The body. Its pieces are moved together at the start of the input, over the framing. */

static bool check_framing(gmprt_http_reader *self, const char *end) {
  for (; self->checked < end && !self->refusal; self->checked++) {
    if ((*self->checked == '\n') != self->follows_return)
      gmprt_http_refuse(self, 400, bad_line_end);
    else if (++self->framing > self->limits.head + FRAMING_PER_BYTE * self->body_size)
      gmprt_http_refuse(self, 413, "The chunks' extensions or the trailers are too long");
    self->follows_return = *self->checked == '\r';
  }
  return !self->refusal;
}

static int on_body(llhttp_t *parser, const char *at, size_t size) {
  gmprt_http_reader *self = reader_of(parser);
  if (!check_framing(self, at))
    return -1;
  if (self->follows_return)
    return stop(self, 400, bad_line_end);
  if (at != start_of(self) + self->piece_size)
    memmove(start_of(self) + self->piece_size, at, size);
  self->checked = at + size;
  self->piece_size += size;
  self->body_size += size;
  return 0;
}

static int on_chunk(llhttp_t *parser) {
  gmprt_http_reader *self = reader_of(parser);
  return parser->content_length > self->limits.body - self->body_size ? -1 : 0;
}

/* What is wrong with the framing comes first, as it would if each byte came alone. */
gmprt_status gmprt_http_read_body(gmprt_http_reader *reader, const char **bytes, size_t *size) {
  size_t length = gmprt_buffer_length(&reader->input);
  *size = 0;
  if (reader->refusal || reader->phase != GMPRT_HTTP_BODY || length == 0)
    return reader->refusal ? GMPRT_PROTOCOL : GMPRT_OK;
  *bytes = reader->checked = start_of(reader);
  reader->piece_size = 0;
  llhttp_errno_t error = llhttp_execute(&reader->parser, *bytes, length);
  const char *end = error == HPE_OK ? *bytes + length : llhttp_get_error_pos(&reader->parser);
  if (!check_framing(reader, end))
    return GMPRT_PROTOCOL;
  if (error == HPE_CB_CHUNK_HEADER)
    return gmprt_http_refuse(reader, 413, "The body is too long");
  if (error == HPE_PAUSED && reader->follows_return)
    return gmprt_http_refuse(reader, 400, bad_line_end);
  if (error != HPE_OK && error != HPE_PAUSED)
    return refuse_as_parser(reader, error);
  reader->phase = error == HPE_PAUSED ? GMPRT_HTTP_DONE : GMPRT_HTTP_BODY;
  reader->input.start += (size_t)(end - *bytes);
  *size = reader->piece_size;
  return GMPRT_OK;
}

void gmprt_http_reader_restart(gmprt_http_reader *reader) {
  static const llhttp_settings_t settings = {.on_message_begin = on_begin,
                                             .on_url = on_target,
                                             .on_header_field = on_name,
                                             .on_header_value = on_value,
                                             .on_headers_complete = on_end,
                                             .on_chunk_header = on_chunk,
                                             .on_body = on_body,
                                             .on_message_complete = on_end};
  llhttp_init(&reader->parser, HTTP_REQUEST, &settings);
  reader->refusal = 0;
  reader->phase = GMPRT_HTTP_BEFORE;
  reader->head = (gmprt_http_head){0};
  reader->expects_continue = reader->follows_return = false;
  reader->body_size = reader->framing = 0;
}
