/* read_ahead.c: a goroutine that empties a pipe into its connection's buffer.
 *
 * Invariants:
 *   - It holds the pipe's read lock only while there is input, so it never keeps a reader waiting.
 *     It waits under the write lock, for which the reading end of a pipe has no other use.
 *   - It takes nothing out of the buffer.
 */
#include "net/socket.h"
#include "process/child.h"

/* The goroutine's reference to the pipe. It is an object so that it is given up when the runtime
 * closes, which drops the goroutine where it stands. */
typedef struct reader {
  gmprt_object object;
  gmprt_conn *pipe;
  atomic_bool stopped;
} reader;

static void destroy(gmprt_object *object) {
  gmprt_release(((reader *)object)->pipe);
  free(object);
}

static void stop(gmprt_object *object) {
  if (!atomic_exchange(&((reader *)object)->stopped, true))
    gmprt_release(object);
}

static const gmprt_object_type reader_type = {"pipe", destroy, stop};

static gmprt_status check_input(gmprt_io *io) {
  io->blocked_on = GMPRT_READ;
  return gmprt_fd_check(io->descriptor->fd, GMPRT_READ);
}

static gmprt_status await_input(gmprt_conn *pipe) {
  gmprt_io io = gmprt_io_make(&pipe->descriptor, GMPRT_WRITE, "read ahead", check_input);
  io.g = gmprt_running_g();
  io.deadline = GMPRT_NEVER;
  gmprt_status status = gmprt_io_run(&io);
  gmprt_io_end(&io);
  return status;
}

/* Returns whether more may come, and there is room for it. */
static bool take_input(gmprt_conn *pipe) {
  gmprt_read read = {
      .io = gmprt_read_io(pipe), .mode = GMPRT_READ_ALL, .limit = gmprt_load_relaxed(&pipe->limit)};
  read.io.g = gmprt_running_g();
  read.io.deadline = GMPRT_NEVER;
  read.io.flags = GMPRT_IO_EXPIRED;
  gmprt_status status = gmprt_io_run(&read.io);
  gmprt_read_end(&read, status == GMPRT_OK ? GMPRT_EOF : status);
  return status == GMPRT_TIMEOUT;
}

static void run(void *argument) {
  reader *self = argument;
  while (await_input(self->pipe) == GMPRT_OK && take_input(self->pipe))
    gmprt_yield();
  stop(&self->object);
}

gmprt_status gmprt_pipe_read_ahead(gmprt_conn *pipe) {
  gmprt_runtime *rt = pipe->descriptor.object.rt;
  reader *self = calloc(1, sizeof *self);
  if (!self)
    return GMPRT_NOMEM;
  self->pipe = pipe;
  gmprt_retain(pipe);
  gmprt_object_init(&self->object, &reader_type, rt);
  gmprt_object_share(&self->object);
  gmprt_status status = gmprt_go(rt, run, self);
  if (status != GMPRT_OK)
    stop(&self->object);
  return status;
}
