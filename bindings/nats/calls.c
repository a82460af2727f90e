/* calls.c: the goroutines that wait for a connection, each through a ticket and without a thread.
 *
 * Invariants:
 *   - A call is in the table and in one list of its connection, from its start to its end. Whoever
 *     takes it out answers its ticket, with the lock released.
 *   - Ids are never used twice, so an answer that comes late or twice finds nothing.
 *   - A call that nobody waits for any longer is not sent, and is soon swept away.
 */
#include <string.h>

#include "base/array.h"
#include "client.h"

struct gmprt_nats_call {
  gmprt_nats_order order;
  gmprt_nats_call_spec spec;
  gmprt_lua_ticket *ticket;
  gmprt_link link;
};

typedef struct entry {
  uint64_t id;
  gmprt_nats_call *call; /* NULL once it has ended. */
} entry;

static gmprt_thread_mutex lock = GMPRT_THREAD_MUTEX_INIT;
static GMPRT_ARRAY(entry) table; /* Sorted by id, since ids only grow. */
static size_t ended_entries;
static _Atomic uint64_t newest_id; /* Written under the lock. */

static int compare(const void *id, const void *item) {
  uint64_t first = *(const uint64_t *)id, second = ((const entry *)item)->id;
  return (first > second) - (first < second);
}

static entry *find_entry(uint64_t id) {
  return table.count ? bsearch(&id, table.items, table.count, sizeof(entry), compare) : NULL;
}

static gmprt_nats_call *find(uint64_t id) {
  const entry *found = find_entry(id);
  return found ? found->call : NULL;
}

/* Takes a call out of its list and the table, which is compacted once half of it is unused. */
static void remove_call(gmprt_nats_call *call) {
  gmprt_list_remove(&call->link);
  find_entry(call->order.id)->call = NULL;
  if (++ended_entries <= table.count / 2)
    return;
  size_t kept = 0;
  for (size_t i = 0; i < table.count; i++)
    if (table.items[i].call)
      table.items[kept++] = table.items[i];
  table.count = kept;
  ended_entries = 0;
}

static gmprt_nats_call *call_of(gmprt_link *link) {
  return gmprt_container_of(link, gmprt_nats_call, link);
}

static void move(gmprt_nats_call *call, gmprt_link *list) {
  gmprt_list_remove(&call->link);
  gmprt_list_append(list, &call->link);
}

static gmprt_nats_call *take(uint64_t id) {
  gmprt_thread_lock(&lock);
  gmprt_nats_call *call = find(id);
  if (call)
    remove_call(call);
  gmprt_thread_unlock(&lock);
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
  gmprt_thread_lock(&lock);
  gmprt_nats_call *call = find(id);
  if (call && !call->order.message) {
    call->order.message = message;
    message = NULL;
  }
  gmprt_thread_unlock(&lock);
  natsMsg_Destroy(message);
}

bool gmprt_nats_reply_format(uint64_t id, gmprt_nats_format *out) {
  gmprt_thread_lock(&lock);
  gmprt_nats_call *call = find(id);
  if (call)
    *out = call->spec.format;
  gmprt_thread_unlock(&lock);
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
  if (connection->calls.have_ended || (connection->is_closing && !is_closer)) {
    *reason = is_closer ? connection->calls.close_failure : "closed";
    return false;
  }
  call->order.id = ++newest_id;
  *reason = gmprt_strerror(GMPRT_NOMEM);
  if (!gmprt_array_reserve(&table, 1))
    return false;
  table.items[table.count++] = (entry){call->order.id, call};
  gmprt_list_append(is_closer ? &connection->calls.closers : &connection->calls.unsent,
                    &call->link);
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
  gmprt_thread_lock(&lock);
  bool has_entered = enter(connection, call, &reason);
  gmprt_thread_unlock(&lock);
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
  gmprt_thread_lock(&lock);
  gmprt_link *unsent = &connection->calls.unsent;
  while (!has_one && !gmprt_list_is_empty(unsent) && call_of(unsent->next)->order.id <= newest) {
    gmprt_nats_call *call = call_of(unsent->next);
    move(call, &connection->calls.sent);
    has_one = gmprt_lua_is_awaited(call->ticket);
    if (!has_one)
      continue;
    *copy = *call;
    call->order.message = NULL;
    if (copy->order.source)
      gmprt_nats_retain(copy->order.source);
  }
  gmprt_thread_unlock(&lock);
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
  gmprt_thread_lock(&lock);
  bool has_calls = !gmprt_list_is_empty(&connection->calls.unsent) ||
                   !gmprt_list_is_empty(&connection->calls.sent);
  gmprt_thread_unlock(&lock);
  return has_calls;
}

/* Takes the calls of `list` that are abandoned, or all of them, out of the table and into `out`. */
static void gather(gmprt_link *list, bool takes_all, gmprt_link *out) {
  for (gmprt_link *link = list->next, *next; link != list; link = next) {
    next = link->next;
    gmprt_nats_call *call = call_of(link);
    if (takes_all || !gmprt_lua_is_awaited(call->ticket)) {
      remove_call(call);
      gmprt_list_append(out, &call->link);
    }
  }
}

static void end_all(gmprt_link *list, const char *reason) {
  for (gmprt_link *link = list->next, *next; link != list; link = next) {
    next = link->next;
    end_with(call_of(link), reason);
  }
}

void gmprt_nats_sweep_calls(gmprt_nats_connection *connection) {
  gmprt_link abandoned = {&abandoned, &abandoned};
  gmprt_thread_lock(&lock);
  gather(&connection->calls.unsent, false, &abandoned);
  gather(&connection->calls.sent, false, &abandoned);
  for (gmprt_link *link = connection->calls.sent.next, *next; link != &connection->calls.sent;
       link = next) {
    next = link->next;
    gmprt_nats_call *call = call_of(link);
    if (call->order.message)
      move(call, &connection->calls.unsent);
  }
  gmprt_thread_unlock(&lock);
  end_all(&abandoned, "timeout");
}

void gmprt_nats_end_calls(gmprt_nats_connection *connection, const char *close_failure) {
  gmprt_link cut_off = {&cut_off, &cut_off};
  gmprt_link closers = {&closers, &closers};
  gmprt_thread_lock(&lock);
  connection->calls.have_ended = true;
  connection->calls.close_failure = close_failure;
  gather(&connection->calls.unsent, true, &cut_off);
  gather(&connection->calls.sent, true, &cut_off);
  gather(&connection->calls.closers, true, &closers);
  gmprt_thread_unlock(&lock);
  end_all(&cut_off, "closed");
  end_all(&closers, close_failure);
}
