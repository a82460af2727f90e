/* linger.c: closes a socket without losing what was written to it.
 *
 * TCP answers input that reaches a closed socket with a reset, and drops the output that it still
 * holds. So we end only the writing half, and discard input until the peer has acknowledged
 * everything. Closing never blocks: a socket that is not done at once joins a list, which a thread
 * goes through. That thread is no goroutine, as it must work while a runtime or the process ends.
 *
 * Invariants:
 *   - The mutex guards the list, the sockets in it, and the thread's state.
 *   - The thread runs whenever the list holds a socket, and ends once it is empty.
 */
#include "net/conn.h"
#include "platform/thread.h"

#define TICK (10 * GMPRT_MILLISECOND)
#define LONGEST_PAUSE (200 * GMPRT_MILLISECOND)

/* How long a peer may acknowledge nothing. The first also limits the whole wait at an exit. */
#define TIMEOUT (30 * GMPRT_SECOND)
#define EXIT_TIMEOUT (5 * GMPRT_SECOND)

enum { FEW_BYTES = 4096 };

typedef struct lingering_close {
  gmprt_wire wire;
  gmprt_link link;
  const gmprt_runtime *rt; /* Only compared. */
  gmprt_layer *layer;      /* Until it has sent its last bytes. */
  gmprt_fd fd;
  int unacknowledged;
  gmprt_time progressed_at, heard_at, due_at;
  bool is_tcp;
  bool has_written_much;
  bool needs_input; /* The layer cannot finish without. */
} lingering_close;

static gmprt_thread_mutex mutex = GMPRT_THREAD_MUTEX_INIT;
static gmprt_thread_cond never_signaled = GMPRT_THREAD_COND_INIT;
static gmprt_link closes = {&closes, &closes};
static size_t close_count;
static gmprt_thread thread;
static enum { NO_THREAD, RUNNING, ENDED } thread_state;

static gmprt_status wire_receive(gmprt_wire *wire, void *buffer, size_t size, size_t *count) {
  lingering_close *self = (lingering_close *)wire;
  self->needs_input = true;
  return gmprt_socket_read(self->fd, buffer, size, count);
}

static gmprt_status wire_send(gmprt_wire *wire, const void *data, size_t size, size_t *count) {
  lingering_close *self = (lingering_close *)wire;
  self->needs_input = false;
  gmprt_status status = gmprt_socket_write(self->fd, &(gmprt_piece){data, size}, 1, count);
  if (status == GMPRT_OK)
    self->progressed_at = gmprt_clock();
  return status;
}

static void release_layer(lingering_close *self) {
  gmprt_layer_release(self->layer);
  self->layer = NULL;
  self->needs_input = false;
}

/* Returns false if no more can come. It takes a bounded amount, as the peer may never pause. */
static bool discard_input(lingering_close *self, gmprt_time now) {
  char unread[16384];
  for (int i = 0; i < 64; i++) {
    size_t count;
    gmprt_status status = gmprt_socket_read(self->fd, unread, sizeof unread, &count);
    if (status != GMPRT_OK)
      return status == GMPRT_PENDING;
    self->heard_at = now;
  }
  return true;
}

/* The end of the stream counts as one byte. Its acknowledgement is often late, and not needed.
 * Where the system cannot tell, a few bytes have left at once, and for more we await the peer's
 * end. */
static bool is_acknowledged(lingering_close *self, gmprt_time now) {
  int count = self->is_tcp ? gmprt_socket_unacknowledged(self->fd) : 0;
  if (count != self->unacknowledged)
    self->progressed_at = now;
  self->unacknowledged = count;
  return count < 0 ? !self->has_written_much : count <= 1;
}

/* Does what can be done now, and returns whether the socket may close. */
static bool advance(lingering_close *self, gmprt_time now) {
  if (self->layer && self->layer->ops->finish(self->layer, &self->wire) != GMPRT_PENDING) {
    release_layer(self);
    gmprt_socket_shutdown(self->fd);
  }
  bool may_get_input = self->needs_input || discard_input(self, now);
  if (!may_get_input && !self->layer)
    return true; /* Nothing can cause a reset, so the kernel delivers the rest. */
  return is_acknowledged(self, now) && !self->layer;
}

/* The list. The caller of these three holds the mutex. */

static void finish(lingering_close *self) {
  gmprt_list_remove(&self->link);
  close_count--;
  release_layer(self);
  gmprt_fd_close(self->fd);
  free(self);
}

/* Returns whether the socket may close. No event announces an acknowledgement, so we ask, less
 * often the longer nothing has happened. */
static bool check(lingering_close *self, gmprt_time timeout) {
  gmprt_time now = gmprt_clock();
  if (now < self->due_at)
    return false;
  if (advance(self, now) || now - self->progressed_at >= timeout)
    return true;
  gmprt_time idle = gmprt_earlier(now - self->progressed_at, now - self->heard_at);
  self->due_at = now + gmprt_earlier(idle / 4, LONGEST_PAUSE);
  return false;
}

/* Moves the head of the ring one place on, so that each socket is checked in rotation. */
static void check_first(void) {
  if (close_count == 0)
    return;
  gmprt_link *first = closes.next;
  gmprt_list_remove(&closes);
  gmprt_list_insert_after(first, &closes);
  lingering_close *self = gmprt_container_of(first, lingering_close, link);
  if (check(self, TIMEOUT))
    finish(self);
}

/* The thread. The caller of each holds the mutex, `run` excepted. */

static void sleep_a_tick(void) { gmprt_thread_wait(&never_signaled, &mutex, gmprt_clock() + TICK); }

static void *run(void *unused) {
  gmprt_thread_lock(&mutex);
  while (close_count > 0) {
    sleep_a_tick();
    for (size_t left = close_count; left > 0; left--) {
      check_first();
      gmprt_thread_unlock(&mutex); /* A long list must not hold up those who close. */
      gmprt_thread_lock(&mutex);
    }
  }
  thread_state = ENDED;
  gmprt_thread_unlock(&mutex);
  return unused;
}

static void join_if_ended(void) {
  if (thread_state != ENDED)
    return;
  gmprt_thread_join(thread);
  thread_state = NO_THREAD;
}

/* Returns whether any are left. The caller holds the mutex. */
static bool check_all(const gmprt_runtime *rt, bool give_up) {
  bool any_left = false;
  for (gmprt_link *link = closes.next, *next; link != &closes; link = next) {
    lingering_close *self = gmprt_container_of(link, lingering_close, link);
    next = link->next;
    if (rt && self->rt != rt)
      continue;
    if (give_up || check(self, EXIT_TIMEOUT))
      finish(self);
    else
      any_left = true;
  }
  return any_left;
}

void gmprt_linger_wait(const gmprt_runtime *rt) {
  gmprt_time deadline = gmprt_clock() + TIMEOUT;
  gmprt_thread_lock(&mutex);
  while (check_all(rt, gmprt_clock() >= deadline) || (close_count == 0 && thread_state == RUNNING))
    sleep_a_tick();
  join_if_ended();
  gmprt_thread_unlock(&mutex);
}

static void wait_at_exit(void) { gmprt_linger_wait(NULL); }

/* The sockets and the thread are the parent's. */
static void forget_in_child(void) {
  mutex = (gmprt_thread_mutex)GMPRT_THREAD_MUTEX_INIT;
  never_signaled = (gmprt_thread_cond)GMPRT_THREAD_COND_INIT;
  gmprt_list_init(&closes);
  close_count = 0;
  thread_state = NO_THREAD;
}

/* The caller holds the mutex. Returns false when out of memory; the next call tries again. */
static bool add_handlers(void) {
  static bool handles_fork, handles_exit;
  handles_fork = handles_fork || gmprt_at_fork(NULL, NULL, forget_in_child);
  handles_exit = handles_exit || (handles_fork && gmprt_at_exit(wait_at_exit));
  return handles_exit;
}

/* Returns false, having taken nothing over, when out of memory or threads. */
static bool add_to_list(const lingering_close *socket) {
  lingering_close *self = malloc(sizeof *self);
  gmprt_thread_lock(&mutex);
  /* Two checks for each new socket, so that a loop that closes quickly does not pile up
   * descriptors. */
  check_first();
  check_first();
  join_if_ended();
  if (self && thread_state == NO_THREAD && add_handlers() &&
      gmprt_thread_start(&thread, 0, run, NULL))
    thread_state = RUNNING;
  bool is_listed = self && thread_state == RUNNING;
  if (is_listed) {
    *self = *socket;
    gmprt_list_append(&closes, &self->link);
    close_count++;
  }
  gmprt_thread_unlock(&mutex);
  if (!is_listed)
    free(self);
  return is_listed;
}

bool gmprt_linger(gmprt_conn *conn, gmprt_layer *layer) {
  gmprt_time now = gmprt_clock();
  lingering_close socket = {.wire = {wire_receive, wire_send, GMPRT_EPIPE},
                            .rt = conn->descriptor.object.rt,
                            .layer = layer,
                            .fd = conn->descriptor.fd,
                            .progressed_at = now,
                            .is_tcp = conn->kind == GMPRT_CONN_TCP,
                            .has_written_much = gmprt_load_relaxed(&conn->written) > FEW_BYTES};
  if (layer)
    gmprt_refcount_retain(&layer->references);
  else
    gmprt_socket_shutdown(socket.fd);
  if (!advance(&socket, now) && add_to_list(&socket))
    return true;
  release_layer(&socket);
  return false;
}
