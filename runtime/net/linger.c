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
#include <errno.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "net/conn.h"

#define TICK (10 * GMPRT_MILLISECOND)
#define LONGEST_PAUSE (200 * GMPRT_MILLISECOND)

/* How long a peer may acknowledge nothing. The first also limits the whole wait at an exit. */
#define TIMEOUT (30 * GMPRT_SECOND)
#define EXIT_TIMEOUT (5 * GMPRT_SECOND)

typedef struct lingerer {
  gmprt_wire wire;
  gmprt_link link;
  const gmprt_runtime *rt; /* Only compared. */
  gmprt_layer *layer;      /* Until it has sent its last bytes. */
  int fd;
  int unacknowledged;
  gmprt_time progressed_at, heard_at, due_at;
  bool is_tcp;
  bool needs_input; /* The layer cannot finish without. */
} lingerer;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static gmprt_link lingerers = {&lingerers, &lingerers};
static size_t lingerer_count;
static pthread_t thread;
static enum { NO_THREAD, RUNNING, ENDED } thread_state;

/* One socket */

static gmprt_status wire_receive(gmprt_wire *wire, void *buffer, size_t size, size_t *count) {
  lingerer *self = (lingerer *)wire;
  ssize_t got = recv(self->fd, buffer, size, 0);
  self->needs_input = true;
  if (got <= 0)
    return got == 0 ? GMPRT_EOF : gmprt_attempt_status(errno);
  *count = (size_t)got;
  return GMPRT_OK;
}

static gmprt_status wire_send(gmprt_wire *wire, const void *data, size_t size, size_t *count) {
  lingerer *self = (lingerer *)wire;
  ssize_t sent = send(self->fd, data, size, MSG_NOSIGNAL);
  self->needs_input = false;
  if (sent < 0)
    return gmprt_attempt_status(errno);
  *count = (size_t)sent;
  self->progressed_at = gmprt_clock();
  return GMPRT_OK;
}

static void release_layer(lingerer *self) {
  gmprt_layer_release(self->layer);
  self->layer = NULL;
  self->needs_input = false;
}

/* Returns false if no more can come. It takes a bounded amount, as the peer may never pause. */
static bool discard_input(lingerer *self, gmprt_time now) {
  char unread[16384];
  for (int i = 0; i < 64; i++) {
    ssize_t got = recv(self->fd, unread, sizeof unread, 0);
    if (got <= 0)
      return got < 0 && errno == EAGAIN;
    self->heard_at = now;
  }
  return true;
}

/* The end of the stream counts as one byte. Its acknowledgement is often delayed, and not needed.
 */
static bool is_acknowledged(lingerer *self, gmprt_time now) {
  int count = 0;
  if (self->is_tcp && ioctl(self->fd, TIOCOUTQ, &count) != 0)
    return true;
  if (count != self->unacknowledged)
    self->progressed_at = now;
  self->unacknowledged = count;
  return count <= 1;
}

static void end_output(lingerer *self) {
  release_layer(self);
  shutdown(self->fd, SHUT_WR);
}

/* Does what can be done now, and returns whether the socket may close. */
static bool advance(lingerer *self, gmprt_time now) {
  if (self->layer && self->layer->ops->finish(self->layer, &self->wire) != GMPRT_PENDING)
    end_output(self);
  bool may_get_input = self->needs_input || discard_input(self, now);
  if (!may_get_input && !self->layer)
    return true; /* Nothing can cause a reset, so the kernel delivers the rest. */
  return is_acknowledged(self, now) && !self->layer;
}

/* The list. The caller of these three holds the mutex. */

static void retire(lingerer *self) {
  gmprt_list_remove(&self->link);
  lingerer_count--;
  release_layer(self);
  close(self->fd);
  free(self);
}

/* No event announces an acknowledgement, so we ask, less often the longer nothing has happened. */
static bool visit(lingerer *self, gmprt_time timeout) {
  gmprt_time now = gmprt_clock();
  if (now < self->due_at)
    return false;
  if (advance(self, now) || now - self->progressed_at >= timeout)
    return true;
  gmprt_time idle = gmprt_earlier(now - self->progressed_at, now - self->heard_at);
  self->due_at = now + gmprt_earlier(idle / 4, LONGEST_PAUSE);
  return false;
}

/* Moves the head of the ring one place on, so that the sockets take turns. */
static void visit_first(void) {
  if (lingerer_count == 0)
    return;
  gmprt_link *first = lingerers.next;
  gmprt_list_remove(&lingerers);
  gmprt_list_insert_after(first, &lingerers);
  lingerer *self = gmprt_container_of(first, lingerer, link);
  if (visit(self, TIMEOUT))
    retire(self);
}

/* The thread. The caller of each holds the mutex, `run` excepted. */

static void sleep_a_tick(void) {
  pthread_mutex_unlock(&mutex);
  nanosleep(&(struct timespec){.tv_nsec = TICK}, NULL);
  pthread_mutex_lock(&mutex);
}

static void *run(void *unused) {
  pthread_mutex_lock(&mutex);
  while (lingerer_count > 0) {
    sleep_a_tick();
    for (size_t left = lingerer_count; left > 0; left--) {
      visit_first();
      pthread_mutex_unlock(&mutex); /* A long list must not hold up those who close. */
      pthread_mutex_lock(&mutex);
    }
  }
  thread_state = ENDED;
  pthread_mutex_unlock(&mutex);
  return unused;
}

static void join_if_ended(void) {
  if (thread_state != ENDED)
    return;
  pthread_join(thread, NULL);
  thread_state = NO_THREAD;
}

static bool start_thread(void) {
  join_if_ended();
  if (thread_state == RUNNING)
    return true;
  sigset_t all, mask;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &mask);
  if (pthread_create(&thread, NULL, run, NULL) == 0)
    thread_state = RUNNING;
  pthread_sigmask(SIG_SETMASK, &mask, NULL);
  return thread_state == RUNNING;
}

/* The end of a runtime, or of the process */

/* Returns whether any are left. The caller holds the mutex. */
static bool visit_all(const gmprt_runtime *rt, bool give_up) {
  bool any_left = false;
  for (gmprt_link *link = lingerers.next, *next; link != &lingerers; link = next) {
    lingerer *self = gmprt_container_of(link, lingerer, link);
    next = link->next;
    if (rt && self->rt != rt)
      continue;
    if (give_up || visit(self, EXIT_TIMEOUT))
      retire(self);
    else
      any_left = true;
  }
  return any_left;
}

void gmprt_linger_wait(const gmprt_runtime *rt) {
  gmprt_time deadline = gmprt_clock() + TIMEOUT;
  pthread_mutex_lock(&mutex);
  while (visit_all(rt, gmprt_clock() >= deadline) ||
         (lingerer_count == 0 && thread_state == RUNNING))
    sleep_a_tick();
  join_if_ended();
  pthread_mutex_unlock(&mutex);
}

static void wait_at_exit(void) { gmprt_linger_wait(NULL); }

/* The sockets and the thread are the parent's. */
static void forget_in_child(void) {
  pthread_mutex_init(&mutex, NULL);
  gmprt_list_init(&lingerers);
  lingerer_count = 0;
  thread_state = NO_THREAD;
}

static void register_handlers(void) {
  (void)atexit(wait_at_exit);
  pthread_atfork(NULL, NULL, forget_in_child);
}

/* Closing */

/* Returns false, having taken nothing over, when out of memory or threads. */
static bool enlist(const lingerer *socket) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, register_handlers);
  lingerer *self = malloc(sizeof *self);
  pthread_mutex_lock(&mutex);
  /* Two for each newcomer, so a loop that closes quickly does not pile up descriptors. */
  visit_first();
  visit_first();
  bool is_listed = self && start_thread();
  if (is_listed) {
    *self = *socket;
    gmprt_list_append(&lingerers, &self->link);
    lingerer_count++;
  }
  pthread_mutex_unlock(&mutex);
  if (!is_listed)
    free(self);
  return is_listed;
}

bool gmprt_linger(gmprt_conn *conn, gmprt_layer *layer) {
  gmprt_time now = gmprt_clock();
  lingerer socket = {.wire = {wire_receive, wire_send},
                     .rt = conn->descriptor.object.rt,
                     .layer = gmprt_layer_retain(layer),
                     .fd = conn->descriptor.fd,
                     .progressed_at = now,
                     .is_tcp = conn->kind == GMPRT_CONN_TCP};
  if (!layer)
    end_output(&socket);
  if (!advance(&socket, now) && enlist(&socket))
    return true;
  release_layer(&socket);
  return false;
}
