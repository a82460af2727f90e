/* text.h: building text in a fixed buffer, and escaping what users wrote.
 *
 * Invariants:
 *   - Nothing here allocates or takes a lock, so a snapshot may use it.
 *   - What does not fit is left out, a whole character or escape at a time.
 */
#ifndef GMPRT_TEXT_H
#define GMPRT_TEXT_H

#include "base/base.h"

typedef struct gmprt_text {
  char *start, *at, *end;
} gmprt_text;

#define GMPRT_TEXT_IN(array) ((gmprt_text){array, array, (array) + sizeof(array)})

static inline size_t gmprt_text_length(const gmprt_text *text) {
  return (size_t)(text->at - text->start);
}

static inline void gmprt_text_add_bytes(gmprt_text *text, const char *bytes, size_t length) {
  if (length <= (size_t)(text->end - text->at))
    text->at = (char *)memcpy(text->at, bytes, length) + length;
}

static inline void gmprt_text_add(gmprt_text *text, const char *string) {
  gmprt_text_add_bytes(text, string, strlen(string));
}

/* In decimal, with leading zeros up to `width` digits. */
void gmprt_text_add_number(gmprt_text *text, uint64_t number, int width);

typedef enum gmprt_escaping {
  GMPRT_AS_LINE,  /* Printable UTF-8 on one line, with Lua's escapes for the rest. */
  GMPRT_AS_FRAME, /* The same with no semicolon, which divides folded stacks. */
  GMPRT_AS_JSON   /* The inside of a JSON string. A byte that is not UTF-8 reads "\xFF". */
} gmprt_escaping;

void gmprt_text_escape(gmprt_text *text, const char *bytes, size_t length, gmprt_escaping how);

#endif
