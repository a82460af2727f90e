/* calls.c: the goroutines that wait for a connection, each through a ticket and without a thread.
 *
 * Invariants:
 *   - A call is in the tree and in one list of its connection, from its start to its end. Whoever
 *     takes it out answers its ticket, with the lock released.
 *   - Ids are never used twice, so an answer that comes late or twice finds nothing.
 *   - A call that nobody waits for any longer is not sent, and is soon swept away.
 */
#include <search.h>
#include <string.h>

#include "client.h"

struct gmprt_nats_call {
  gmprt_nats_order order; /* Its id comes first, as the tree's key. */
  gmprt_nats_call_spec spec;
  gmprt_lua_ticket *ticket;
  struct gmprt_nats_calls *list;
  TAILQ_ENTRY(gmprt_nats_call) sibling;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *tree;
static _Atomic uint64_t newest_id; /* Written under the lock. */

static int compare(const void *a, const void *b) {
  uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;
  return (first > second) - (first < second);
}

static gmprt_nats_call *find(uint64_t id) {
  void **node = tfind(&id, &tree, compare);
  return node ? *node : NULL;
}

static void move(gmprt_nats_call *call, struct gmprt_nats_calls *list) {
  if (call->list)
    TAILQ_REMOVE(call->list, call, sibling);
  if (list)
    TAILQ_INSERT_TAIL(list, call, sibling);
  else
    tdelete(call, &tree, compare);
  call->list = list;
}

static gmprt_nats_call *take(uint64_t id) {
  pthread_mutex_lock(&lock);
  gmprt_nats_call *call = find(id);
  if (call)
    move(call, NULL);
  pthread_mutex_unlock(&lock);
  return call;
}

/* Ending */

static void end(gmprt_nats_call *call, bool has_succeeded) {
  if (call->order.source && !has_succeeded)
    gmprt_nats_stop_source(call->order.source);
  gmprt_nats_release(call->order.source);
  natsMsg_Destroy(call->order.message);
  free(call);
}

/* With no reason, the call gives `true`. */
static void end_with(gmprt_nats_call *call, const char *reason) {
  if (reason)
    gmprt_lua_fail(call->ticket, reason);
  else
    gmprt_lua_complete(call->ticket, gmprt_boolean(true));
  end(call, false);
}

void gmprt_nats_complete(uint64_t id, gmprt_value value) {
  gmprt_nats_call *call = take(id);
  if (call)
    end(call, gmprt_lua_complete(call->ticket, value));
  else
    gmprt_lua_discard(value);
}

void gmprt_nats_refuse(uint64_t id, const char *reason) {
  gmprt_nats_call *call = take(id);
  if (call)
    end_with(call, reason);
}

/* The next sweep finds a sent call that has its message back. */
void gmprt_nats_resend(uint64_t id, natsMsg *message) {
  pthread_mutex_lock(&lock);
  gmprt_nats_call *call = find(id);
  if (call && !call->order.message) {
    call->order.message = message;
    message = NULL;
  }
  pthread_mutex_unlock(&lock);
  natsMsg_Destroy(message);
}

bool gmprt_nats_reply_format(uint64_t id, gmprt_nats_format *out) {
  pthread_mutex_lock(&lock);
  gmprt_nats_call *call = find(id);
  if (call)
    *out = call->spec.format;
  pthread_mutex_unlock(&lock);
  return call != NULL;
}

gmprt_nats_token gmprt_nats_token_of(const gmprt_nats_connection *connection, uint64_t id) {
  gmprt_nats_token token;
  (void)snprintf(token.text, sizeof token.text, "%s.%" PRIu64, connection->inbox, id);
  return token;
}

uint64_t gmprt_nats_id_of(const char *token) {
  const char *dot = strrchr(token, '.');
  return dot ? strtoull(dot + 1, NULL, 10) : 0;
}

/* Starting */

static gmprt_nats_call *new_call(gmprt_lua_ticket *ticket, gmprt_nats_call_spec spec) {
  gmprt_nats_call *call = calloc(1, sizeof *call);
  if (!call)
    return NULL;
  if (spec.payload && natsMsg_Create(&call->order.message, spec.subject, NULL, spec.payload->bytes,
                                     (int)spec.payload->size) != NATS_OK) {
    free(call);
    return NULL;
  }
  call->order.source = spec.source ? gmprt_nats_retain(spec.source) : NULL;
  call->spec = spec;
  call->ticket = ticket;
  return call;
}

/* Returns false if the call is over already, with `*reason` for end_with. */
static bool enter(gmprt_nats_connection *connection, gmprt_nats_call *call, const char **reason) {
  bool is_closer = !call->spec.send;
  if (connection->takes_no_calls || (connection->is_closing && !is_closer)) {
    *reason = is_closer ? connection->close_failure : "closed";
    return false;
  }
  call->order.id = ++newest_id;
  *reason = gmprt_strerror(GMPRT_NOMEM);
  if (!tsearch(call, &tree, compare))
    return false;
  move(call, is_closer ? &connection->closers : &connection->unsent);
  return true;
}

void gmprt_nats_start_call(gmprt_nats_connection *connection, gmprt_lua_ticket *ticket,
                           gmprt_nats_call_spec spec) {
  const char *reason;
  gmprt_nats_call *call = new_call(ticket, spec);
  if (!call) {
    gmprt_lua_fail(ticket, gmprt_strerror(GMPRT_NOMEM));
    if (spec.source)
      gmprt_nats_stop_source(spec.source);
    return;
  }
  pthread_mutex_lock(&lock);
  bool has_entered = enter(connection, call, &reason);
  pthread_mutex_unlock(&lock);
  if (has_entered)
    gmprt_nats_wake(connection);
  else
    end_with(call, reason);
}

/* For the writer */

uint64_t gmprt_nats_newest_call(void) { return newest_id; }

/* Moves the next call that is still awaited to the sent ones, and copies it, with its message. */
static bool take_order(gmprt_nats_connection *connection, uint64_t newest, gmprt_nats_call *copy) {
  bool has_one = false;
  pthread_mutex_lock(&lock);
  for (gmprt_nats_call *call;
       !has_one && (call = TAILQ_FIRST(&connection->unsent)) && call->order.id <= newest;) {
    move(call, &connection->sent);
    has_one = gmprt_lua_is_awaited(call->ticket);
    if (!has_one)
      continue;
    *copy = *call;
    call->order.message = NULL;
    if (copy->order.source)
      gmprt_nats_retain(copy->order.source);
  }
  pthread_mutex_unlock(&lock);
  return has_one;
}

bool gmprt_nats_send_calls(gmprt_nats_connection *connection, uint64_t newest) {
  bool needs_flush = false;
  for (gmprt_nats_call copy; connection->is_connected && take_order(connection, newest, &copy);) {
    natsStatus status = copy.spec.send(connection, &copy.order);
    if (status != NATS_OK)
      gmprt_nats_refuse(copy.order.id, gmprt_nats_explain(status).text);
    needs_flush |= copy.spec.needs_flush;
    natsMsg_Destroy(copy.order.message);
    gmprt_nats_release(copy.order.source);
  }
  return needs_flush;
}

bool gmprt_nats_has_calls(gmprt_nats_connection *connection) {
  pthread_mutex_lock(&lock);
  bool has_calls = !TAILQ_EMPTY(&connection->unsent) || !TAILQ_EMPTY(&connection->sent);
  pthread_mutex_unlock(&lock);
  return has_calls;
}

/* Takes the calls of `list` that are abandoned, or all of them, out of the tree and into `out`. */
static void gather(struct gmprt_nats_calls *list, bool takes_all, struct gmprt_nats_calls *out) {
  for (gmprt_nats_call *call = TAILQ_FIRST(list), *next; call; call = next) {
    next = TAILQ_NEXT(call, sibling);
    if (takes_all || !gmprt_lua_is_awaited(call->ticket)) {
      move(call, NULL);
      TAILQ_INSERT_TAIL(out, call, sibling);
    }
  }
}

static void end_all(struct gmprt_nats_calls *list, const char *reason) {
  for (gmprt_nats_call *call = TAILQ_FIRST(list), *next; call; call = next) {
    next = TAILQ_NEXT(call, sibling);
    end_with(call, reason);
  }
}

void gmprt_nats_sweep_calls(gmprt_nats_connection *connection) {
  struct gmprt_nats_calls abandoned = TAILQ_HEAD_INITIALIZER(abandoned);
  pthread_mutex_lock(&lock);
  gather(&connection->unsent, false, &abandoned);
  gather(&connection->sent, false, &abandoned);
  for (gmprt_nats_call *call = TAILQ_FIRST(&connection->sent), *next; call; call = next) {
    next = TAILQ_NEXT(call, sibling);
    if (call->order.message)
      move(call, &connection->unsent);
  }
  pthread_mutex_unlock(&lock);
  end_all(&abandoned, "timeout");
}

void gmprt_nats_end_calls(gmprt_nats_connection *connection, const char *close_failure) {
  struct gmprt_nats_calls cut_off = TAILQ_HEAD_INITIALIZER(cut_off);
  struct gmprt_nats_calls closers = TAILQ_HEAD_INITIALIZER(closers);
  pthread_mutex_lock(&lock);
  connection->takes_no_calls = true;
  connection->close_failure = close_failure;
  gather(&connection->unsent, true, &cut_off);
  gather(&connection->sent, true, &cut_off);
  gather(&connection->closers, true, &closers);
  pthread_mutex_unlock(&lock);
  end_all(&cut_off, "closed");
  end_all(&closers, close_failure);
}
