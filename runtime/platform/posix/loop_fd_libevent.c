/* loop_fd_libevent.c: gmprt_loop_fd on POSIX alone, for the builds that poll with libevent.
 *
 * The descriptor is a pipe, which holds one byte while it should be readable. While it is empty, a
 * thread watches the source and the time. A second pipe ends that thread's sleep.
 *
 * Invariant: whether the pipe holds its byte is decided under the mutex, from a fresh look at the
 * source. So an event that has been drained since the thread woke cannot make it readable.
 */
#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include "platform/poller.h"
#include "platform/thread.h"

struct gmprt_loop_fd {
  int source, output[2], control[2]; /* Constant. */
  gmprt_thread thread;
  bool has_thread;
  gmprt_thread_mutex mutex; /* Guards the rest. */
  gmprt_time when;
  bool is_readable, is_closing;
};

/* Neither blocks. */
static bool put_byte(const int ends[2]) { return write(ends[1], "", 1) == 1; }
static bool take_byte(const int ends[2]) { return read(ends[0], &(char){0}, 1) == 1; }

/* The caller holds the mutex. */
static void refresh(gmprt_loop_fd *loop) {
  bool has_work = gmprt_clock() >= loop->when ||
                  poll(&(struct pollfd){.fd = loop->source, .events = POLLIN}, 1, 0) > 0;
  if (has_work && !loop->is_readable) {
    loop->is_readable = put_byte(loop->output);
  } else if (!has_work && loop->is_readable) {
    take_byte(loop->output);
    loop->is_readable = false;
  }
}

static void *watch(void *argument) {
  gmprt_loop_fd *loop = argument;
  struct pollfd fds[] = {{.fd = loop->control[0], .events = POLLIN},
                         {.fd = loop->source, .events = POLLIN}};
  gmprt_thread_name("gmp pollfd");
  gmprt_thread_lock(&loop->mutex);
  while (!loop->is_closing) {
    refresh(loop);
    nfds_t count = loop->is_readable ? 1 : 2;
    gmprt_time until = loop->is_readable ? GMPRT_NEVER : loop->when;
    gmprt_thread_unlock(&loop->mutex);
    poll(fds, count, gmprt_poll_milliseconds(gmprt_time_until(until)));
    while (take_byte(loop->control))
      continue;
    gmprt_thread_lock(&loop->mutex);
  }
  gmprt_thread_unlock(&loop->mutex);
  return NULL;
}

gmprt_status gmprt_loop_fd_open(gmprt_fd source, gmprt_loop_fd **out) {
  gmprt_loop_fd *loop = malloc(sizeof *loop);
  if (!loop)
    return GMPRT_ENOMEM;
  *loop = (gmprt_loop_fd){
      source, {-1, -1}, {-1, -1}, .mutex = GMPRT_THREAD_MUTEX_INIT, .when = GMPRT_NEVER};
  gmprt_status status = GMPRT_OK;
  if (pipe2(loop->output, O_CLOEXEC | O_NONBLOCK) != 0 ||
      pipe2(loop->control, O_CLOEXEC | O_NONBLOCK) != 0)
    status = gmprt_last_error();
  else if (!(loop->has_thread = gmprt_thread_start(&loop->thread, 0, watch, loop)))
    status = GMPRT_EAGAIN;
  if (status == GMPRT_OK)
    *out = loop;
  else
    gmprt_loop_fd_close(loop);
  return status;
}

gmprt_fd gmprt_loop_fd_get(const gmprt_loop_fd *loop) { return loop->output[0]; }

void gmprt_loop_fd_update(gmprt_loop_fd *loop, gmprt_time when) {
  gmprt_thread_lock(&loop->mutex);
  bool watch_is_stale = loop->is_readable || when != loop->when;
  loop->when = when;
  refresh(loop);
  if (watch_is_stale && !loop->is_readable)
    put_byte(loop->control);
  gmprt_thread_unlock(&loop->mutex);
}

void gmprt_loop_fd_close(gmprt_loop_fd *loop) {
  if (!loop)
    return;
  if (loop->has_thread) {
    gmprt_thread_lock(&loop->mutex);
    loop->is_closing = true;
    put_byte(loop->control);
    gmprt_thread_unlock(&loop->mutex);
    gmprt_thread_join(loop->thread);
  }
  for (int end = 0; end < 2; end++) {
    if (loop->output[end] >= 0)
      close(loop->output[end]);
    if (loop->control[end] >= 0)
      close(loop->control[end]);
  }
  free(loop);
}
