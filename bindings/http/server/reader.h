/* reader.h: takes requests out of a connection's input, with llhttp. It knows nothing of Lua.
 *
 * The caller appends to `input`, and calls gmprt_http_read_head until that gives OK. It then calls
 * gmprt_http_read_body until `phase` is DONE, and gmprt_http_reader_restart for the next request.
 *
 * Invariants:
 *   - The result does not depend on how the input is split, but for the reason of a refusal.
 *   - llhttp sees each byte once, so a head that trickles in takes linear time.
 *   - Whatever another server might frame differently is refused, whichever llhttp this is.
 */
#ifndef GMPRT_HTTP_READER_H
#define GMPRT_HTTP_READER_H

#include <llhttp.h>

#include "base/buffer.h"
#include "http/words.h"

enum { GMPRT_HTTP_MAX_FIELDS = 100, GMPRT_HTTP_MAX_HEAD = 1 << 16 };

/* A piece of the head. */
typedef struct gmprt_http_span {
  uint16_t start, size;
} gmprt_http_span;

typedef struct gmprt_http_field {
  gmprt_http_span name, value;
} gmprt_http_field;

typedef struct gmprt_http_head {
  uint32_t size;
  gmprt_http_span target;
  uint8_t field_count;
  uint8_t method; /* An llhttp_method_t. */
  bool is_old;    /* HTTP/1.0. */
  bool keeps_alive;
} gmprt_http_head;

/* The parts of a request's target. Only one in absolute form has an authority. */
typedef struct gmprt_http_target {
  gmprt_http_span authority, path, query;
} gmprt_http_target;

typedef struct gmprt_http_limits {
  size_t head; /* At most GMPRT_HTTP_MAX_HEAD. */
  uint64_t body;
} gmprt_http_limits;

typedef enum gmprt_http_phase {
  GMPRT_HTTP_BEFORE, /* Nothing has come but empty lines. */
  GMPRT_HTTP_HEAD,
  GMPRT_HTTP_BODY,
  GMPRT_HTTP_DONE
} gmprt_http_phase;

typedef struct gmprt_http_reader {
  llhttp_t parser;
  gmprt_buffer input;
  gmprt_http_limits limits;
  int refusal;        /* The status with which to answer, or 0. Once set, nothing more is read. */
  const char *reason; /* Static text. */
  gmprt_http_phase phase;
  gmprt_http_head head;
  bool expects_continue;
  bool follows_return; /* The last byte around the chunks was a CR. */
  uint64_t body_size;  /* So far. */
  uint64_t framing;    /* Bytes around the chunks so far, trailers included. */
  size_t piece_size;   /* During a call: the data that has been moved to the start of the input, */
  const char *checked; /* and where the framing that has not been checked begins. */
  gmprt_http_field fields[GMPRT_HTTP_MAX_FIELDS];
} gmprt_http_reader;

/* Prepares for a request, and keeps the input. A new reader has only `input` and `limits` set. */
void gmprt_http_reader_restart(gmprt_http_reader *reader);

/* Returns PENDING for more input; PROTOCOL, with `refusal` set; or OK. The head has then left the
 * input, and lies at `*bytes` until the input is next changed. */
gmprt_status gmprt_http_read_head(gmprt_http_reader *reader, const char **bytes);

/* Takes what has come of the body, which may be nothing, and lasts as long. Returns OK or PROTOCOL.
 */
gmprt_status gmprt_http_read_body(gmprt_http_reader *reader, const char **bytes, size_t *size);

/* Keeps the first refusal. Returns PROTOCOL. */
gmprt_status gmprt_http_refuse(gmprt_http_reader *reader, int status, const char *reason);

gmprt_http_target gmprt_http_split_target(const char *head, gmprt_http_span target);

/* The byte that the escape at `text` stands for, or -1. `size` bytes may be read. */
int gmprt_http_unescape(const char *text, size_t size);

#endif
