/* conn.h: a buffered byte stream over a socket or a pipe, perhaps through a layer.
 *
 * Each `_io` function builds an operation; descriptor.h says how to run it.
 *
 * Invariants:
 *   - A read takes nothing from the buffer until it has succeeded and its caller has the bytes.
 *   - An empty buffer is freed, so an idle connection holds none.
 */
#ifndef GMPRT_NET_CONN_H
#define GMPRT_NET_CONN_H

#include "base/buffer.h"
#include "base/refcount.h"
#include "netpoll/descriptor.h"
#include "platform/socket.h"

#define GMPRT_DEFAULT_READ_LIMIT ((size_t)16 << 20)
#define GMPRT_MAX_REQUESTS 8
#define GMPRT_MAX_PIECES 32

typedef enum gmprt_conn_kind {
  GMPRT_CONN_TCP,
  GMPRT_CONN_UNIX,
  GMPRT_CONN_PIPE /* Anything else that can be polled: a pipe, a FIFO, a terminal. */
} gmprt_conn_kind;

/* The latest write of each of the last few goroutines that wrote to a dialed connection. The
 * bindings keep them: see bindings/net/conn.c. The write mutex guards changes; anyone reads. */
typedef struct gmprt_requests {
  _Atomic uint64_t writers[GMPRT_MAX_REQUESTS];
  _Atomic int64_t scopes[GMPRT_MAX_REQUESTS];
  unsigned next;
} gmprt_requests;

struct gmprt_conn {
  gmprt_descriptor descriptor;
  gmprt_layer *_Atomic layer;   /* Set once, by the reader. */
  atomic_size_t limit;          /* Anyone. The most that a read from Lua may buffer. */
  _Atomic uint64_t written;     /* Changed by the writer. */
  gmprt_requests *requests;     /* Constant. NULL unless it was dialed. */
  gmprt_chan *draining;         /* Constant; one reference. Its listener's, or NULL. */
  gmprt_ip_address peer;        /* Constant; TCP only. The kernel forgets it at a reset. */
  atomic_short failure;         /* Anyone. A status that the system reports only once. */
  uint8_t kind;                 /* Constant. */
  atomic_bool has_unread_reply; /* Anyone. No write begins until a read has taken something. */

  /* These belong to whoever is receiving: the reader, or the layer, which admits one at a time. */
  bool writer_awaits_input;
  bool is_streaming; /* The last read was a large one. */
  bool drained;      /* The kernel had no more when the count of events was `drained_at`. */
  uint32_t drained_at;
  gmprt_buffer *read_ahead; /* What was buffered when the layer came: the layer's first input. */

  /* The read mutex guards these. */
  uint32_t read_size; /* How much to ask the kernel for. */
  gmprt_buffer buffer;
  struct gmprt_search *search; /* How far a read that failed had looked, or NULL. */
};

/* Takes over `fd`, which is non-blocking. `peer` may be NULL unless the kind is TCP. Returns NULL,
 * with `fd` closed, when out of memory. */
gmprt_conn *gmprt_conn_new(gmprt_runtime *rt, gmprt_fd fd, gmprt_conn_kind kind,
                           const gmprt_address *peer);

/* Reading (read.c) */

typedef enum gmprt_read_mode {
  GMPRT_READ_SOME,  /* From 1 to `count` bytes. */
  GMPRT_READ_EXACT, /* `count` bytes. */
  GMPRT_READ_UNTIL, /* Through `delimiter`, whose length is `count`. */
  GMPRT_READ_ALL
} gmprt_read_mode;

typedef struct gmprt_read {
  gmprt_io io;
  gmprt_read_mode mode;
  size_t count, limit;
  const char *delimiter;
  const char *bytes; /* The result, until gmprt_read_end. */
  size_t size;
} gmprt_read;

gmprt_io gmprt_read_io(gmprt_conn *conn);

/* A read of the mode SOME into the caller's memory, which has room for `read.count` bytes. If that
 * is ample and nothing is buffered, the bytes go straight there, and the read's result is empty.
 * Otherwise the caller copies the result, as usual. */
typedef struct gmprt_read_into {
  gmprt_read read;
  char *place;
  size_t placed;
} gmprt_read_into;

gmprt_io gmprt_read_into_io(gmprt_conn *conn);

/* In place of gmprt_io_end. With OK, it drops the result from the buffer. */
void gmprt_read_end(gmprt_read *read, gmprt_status status);

/* Writing (conn.c) */

/* `io.progress` counts the bytes written. */
typedef struct gmprt_write {
  gmprt_io io;
  const gmprt_piece *pieces;
  int count; /* At most GMPRT_MAX_PIECES. */
} gmprt_write;

gmprt_io gmprt_write_io(gmprt_conn *conn);
gmprt_io gmprt_shutdown_io(gmprt_conn *conn);

/* Layers, and the bytes beneath them (conn.c) */

typedef struct gmprt_handshake {
  gmprt_io io;
  gmprt_layer **layer; /* Set to NULL once the connection owns the layer. */
} gmprt_handshake;

/* Gives INVALID if the connection has a layer already. */
gmprt_io gmprt_handshake_io(gmprt_conn *conn);

/* Acquire: pairs with the handshake's store. */
static inline gmprt_layer *gmprt_conn_layer(gmprt_conn *conn) {
  return atomic_load_explicit(&conn->layer, memory_order_acquire);
}

/* Takes NULL. A layer is counted because a socket that lingers outlives its connection. */
static inline void gmprt_layer_release(gmprt_layer *layer) {
  if (layer && gmprt_refcount_release(&layer->references))
    layer->ops->destroy(layer);
}

/* The wire during one attempt. */
typedef struct gmprt_conn_wire {
  gmprt_wire base;
  gmprt_io *io;
  bool is_full; /* The last send found no room. */
} gmprt_conn_wire;

gmprt_conn_wire gmprt_conn_wire_for(gmprt_io *io);

/* One system call, with the results of a gmprt_wire's `receive`. */
gmprt_status gmprt_conn_receive(gmprt_io *io, void *buffer, size_t size, size_t *count);

/* Closing a socket (linger.c) */

/* Ends the stream, through `layer` unless that is NULL, without blocking. Returns true if that
 * takes time: the fd then belongs to linger.c. */
bool gmprt_linger(gmprt_conn *conn, gmprt_layer *layer);

/* Blocks the thread until the sockets of `rt` have closed. NULL stands for every runtime. */
void gmprt_linger_wait(const gmprt_runtime *rt);

#endif
