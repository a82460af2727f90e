/* frames.h: messages to frames and back, on wslay. It does no I/O, and takes no lock.
 *
 * This is wslay's frame interface. Its event interface holds 8 KiB for each socket, misjudges a
 * closing reason that arrives in pieces, and refuses the codes 1012 to 1014.
 *
 * Invariants:
 *   - A decoder holds a context of wslay's only while a frame is part-way in, and a buffer only
 *     while it has bytes of a message. Memory grows with what has come, not what is announced.
 *   - The result does not depend on how the input is split.
 */
#ifndef GMPRT_WEBSOCKET_FRAMES_H
#define GMPRT_WEBSOCKET_FRAMES_H

#include <wslay/wslay.h>

#include "base/buffer.h"

enum { GMPRT_WS_MOST_CONTROL = 125, GMPRT_WS_MOST_REASON = GMPRT_WS_MOST_CONTROL - 2 };

/* Where a check of UTF-8 stands. A zeroed one is between characters. */
typedef struct gmprt_ws_utf8 {
  uint8_t left;      /* Bytes of this character. */
  uint8_t low, high; /* The range of the next. */
} gmprt_ws_utf8;

/* Start it zeroed, but for the first two. */
typedef struct gmprt_ws_decoder {
  size_t max_message;
  bool is_server;
  uint8_t opcode; /* Of the message that is part-way in, or 0. */
  gmprt_ws_utf8 utf8;
  uint16_t end;                 /* Once nothing more is taken: the closing code. Otherwise 0. */
  char *reason;                 /* The peer's for closing, or NULL. */
  struct gmprt_ws_frame *frame; /* Or NULL. */
  gmprt_buffer inbox;           /* Messages, each after a word with its size and kind. */
  size_t whole;                 /* The bytes at the front of `inbox` that are whole messages. */
} gmprt_ws_decoder;

typedef struct gmprt_ws_message {
  const char *bytes;
  size_t size;
  bool is_binary;
} gmprt_ws_message;

typedef void gmprt_ws_on_ping(void *context, const void *bytes, size_t size);

/* Takes all of the bytes, unless it sets `end`. Out of memory, that is 1011. */
void gmprt_ws_decode(gmprt_ws_decoder *decoder, const void *bytes, size_t size,
                     gmprt_ws_on_ping *on_ping, void *context);

/* The oldest whole message, if there is one, and dropping it. */
bool gmprt_ws_peek(const gmprt_ws_decoder *decoder, gmprt_ws_message *message);
void gmprt_ws_drop(gmprt_ws_decoder *decoder);

void gmprt_ws_decoder_free(gmprt_ws_decoder *decoder);

/* Appends a final frame, masked unless `mask` is NULL. Returns false, having appended nothing, when
 * out of memory. */
bool gmprt_ws_encode(gmprt_buffer *out, enum wslay_opcode opcode, const void *bytes, size_t size,
                     const uint8_t mask[4]);

bool gmprt_ws_is_text(const void *bytes, size_t size);

/* Whether a close frame may carry it. */
bool gmprt_ws_is_code(int64_t code);

#endif
