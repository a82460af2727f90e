/* lines.c: a request's headers, as the list of lines that libcurl takes.
 *
 * There "Name;" is a header with no value, and "Name:" takes away one that libcurl would add.
 */
#include "client.h"
#include "http/headers.h"

typedef struct builder {
  gmprt_client_lines *lines;
  struct curl_slist *last;
  gmprt_buffer *scratch;
  bool has_type, has_agent, has_expectation, is_short_of_memory;
} builder;

static void add_line(builder *self, const char *line) {
  struct curl_slist *list = curl_slist_append(self->last, line);
  if (!list)
    self->is_short_of_memory = true;
  else if (self->last)
    self->last = self->last->next;
  else
    self->last = self->lines->list = list;
}

#define IS(known) (size == sizeof(known) - 1 && curl_strequal(name, known))

/* The body's framing is ours to state: a wrong one would spoil the connection's next request. */
static void add_header(void *context, const char *name, const char *value) {
  builder *self = context;
  size_t size = strlen(name);
  if (IS("content-length") || IS("transfer-encoding"))
    return;
  self->lines->names_encodings |= IS("accept-encoding");
  self->has_type |= IS("content-type");
  self->has_agent |= IS("user-agent");
  self->has_expectation |= IS("expect");
  value += strspn(value, " \t");
  gmprt_buffer *line = self->scratch;
  if (gmprt_buffer_append(line, name, size) &&
      gmprt_buffer_append(line, *value ? ": " : ";", *value ? 2 : 1) &&
      gmprt_buffer_append(line, value, strlen(value) + 1))
    add_line(self, line->bytes);
  else
    self->is_short_of_memory = true;
  line->end = 0;
}

bool gmprt_client_make_lines(lua_State *L, int index, bool has_body, gmprt_buffer *scratch,
                             gmprt_client_lines *lines) {
  builder self = {.lines = lines, .scratch = scratch};
  const char *problem =
      lua_istable(L, index) ? gmprt_http_each_header(L, index, add_header, &self) : NULL;
  if (problem)
    luaL_error(L, "%s", problem);
  if (!self.has_agent)
    add_line(&self, "User-Agent: gmp-http");
  if (has_body && !self.has_type)
    add_line(&self, "Content-Type:");
  if (has_body && !self.has_expectation)
    add_line(&self, "Expect:");
  return !self.is_short_of_memory;
}
