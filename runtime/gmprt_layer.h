/* gmprt_layer.h: a transformation, such as TLS, between a connection's buffer and its descriptor.
 *
 * A layer makes no system call and links to nothing in gmp, so it can be a library of its own.
 *
 * Invariants:
 *   - No operation on the wire blocks. Each returns PENDING when the wire did, and is called again
 *     later: after whatever it last asked of the wire, except that `read` always awaits input.
 *   - One thread may be in `handshake` or `read` while another is in `write` or `finish`.
 */
#ifndef GMPRT_LAYER_H
#define GMPRT_LAYER_H

#include <stdatomic.h>

#include "gmprt.h"

/* Changes whenever this file does. */
#define GMPRT_LAYER_VERSION 3

/* One part of a write. */
typedef struct gmprt_piece {
  const void *bytes;
  size_t size;
} gmprt_piece;

/* The bytes beneath the layer, for the length of one call. Both functions return OK with at least
 * one byte, PENDING, or a failure, which for `receive` may be EOF. Any operation may receive, but
 * only one at a time. */
typedef struct gmprt_wire {
  gmprt_status (*receive)(struct gmprt_wire *wire, void *buffer, size_t size, size_t *count);
  gmprt_status (*send)(struct gmprt_wire *wire, const void *data, size_t size, size_t *count);
  gmprt_status broken_pipe; /* The system's error for a write to a stream that has ended. */
} gmprt_wire;

typedef struct gmprt_layer gmprt_layer;

/* Besides the wire's statuses, each may return NOMEM or PROTOCOL. */
typedef struct gmprt_layer_ops {
  int version;
  /* The one operation that may block its thread, to read files, say. Called at most once, first. */
  gmprt_status (*prepare)(gmprt_layer *layer);
  gmprt_status (*handshake)(gmprt_layer *layer, gmprt_wire *wire);
  /* Returns OK with at least one byte, or EOF at a proper end. */
  gmprt_status (*read)(gmprt_layer *layer, gmprt_wire *wire, void *buffer, size_t size,
                       size_t *count);
  /* Takes `*count` bytes for good, whatever it returns. OK says that they have all been sent. */
  gmprt_status (*write)(gmprt_layer *layer, gmprt_wire *wire, const gmprt_piece *pieces,
                        int piece_count, size_t *count);
  /* Tells the peer that nothing more will be written. */
  gmprt_status (*finish)(gmprt_layer *layer, gmprt_wire *wire);
  /* Text that lasts as long as the layer, or NULL. "error" is the reason behind PROTOCOL. */
  const char *(*property)(gmprt_layer *layer, const char *name);
  void (*destroy)(gmprt_layer *layer);
} gmprt_layer_ops;

/* The first member of a layer. */
struct gmprt_layer {
  const gmprt_layer_ops *ops;
  atomic_uint references; /* Start it at 1. gmp calls `destroy` when it falls to 0. */
};

#endif
