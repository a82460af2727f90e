/* calls.c: the goroutines that wait for a connection, each through a ticket and without a thread.
 *
 * Invariants:
 *   - A call is in the table and in one list of its connection, from its start to its end. Whoever
 *     takes it out answers its ticket, with the lock released.
 *   - One that waits for the close counts as sent.
 *   - Ids are never used twice, so an answer that comes late or twice finds nothing.
 *   - A call that nobody waits for any longer is not sent, and is soon swept away.
 */
#include "base/array.h"
#include "client.h"

typedef struct gmprt_nats_call {
  gmprt_nats_object object;
  gmprt_nats_order order;
  gmprt_lua_ticket *ticket;
  gmprt_link link;
} gmprt_nats_call;

const gmprt_lua_type gmprt_nats_call_type = GMPRT_NATS_HANDLE("gmp.nats.call");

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

static void destroy(void *call) {
  natsMsg_Destroy(((gmprt_nats_call *)call)->order.message);
  free(call);
}

static void end(gmprt_nats_call *call, bool has_succeeded) {
  if (call->order.source && !has_succeeded)
    gmprt_nats_stop_source(call->order.source);
  gmprt_nats_release(call);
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

uint64_t gmprt_nats_id_of(const char *token) {
  const char *dot = strrchr(token, '.');
  return dot ? strtoull(dot + 1, NULL, 10) : 0;
}

static void push_packed(lua_State *L, void *message) {
  gmprt_nats_decode(L, false, natsMsg_GetData(message), (size_t)natsMsg_GetDataLength(message));
}

static void push_raw(lua_State *L, void *message) {
  gmprt_nats_decode(L, true, natsMsg_GetData(message), (size_t)natsMsg_GetDataLength(message));
}

static void destroy_reply(void *message) { natsMsg_Destroy(message); }

static const gmprt_lua_type packed_reply = {"reply", NULL, NULL, push_packed, destroy_reply};
static const gmprt_lua_type raw_reply = {"reply", NULL, NULL, push_raw, destroy_reply};

void gmprt_nats_on_reply(natsConnection *client, natsSubscription *replies, natsMsg *message,
                         void *unused) {
  (void)client, (void)replies, (void)unused;
  gmprt_nats_call *call = take(gmprt_nats_id_of(natsMsg_GetSubject(message)));
  if (!call) {
    natsMsg_Destroy(message);
    return;
  }
  gmprt_nats_format format = call->order.format;
  gmprt_value value;
  size_t size = (size_t)natsMsg_GetDataLength(message);
  const char *flaw = natsMsg_IsNoResponders(message)
                         ? "no responders"
                         : gmprt_nats_find_flaw(format, natsMsg_GetData(message), size);
  if (flaw) {
    end_with(call, flaw);
    natsMsg_Destroy(message);
  } else if (gmprt_lua_make_object(format.is_raw ? &raw_reply : &packed_reply, message, &value)) {
    end_with(call, gmprt_strerror(GMPRT_NOMEM));
  } else {
    end(call, gmprt_lua_complete(call->ticket, value));
  }
}

static void start(gmprt_nats_connection *connection, gmprt_nats_call *call) {
  gmprt_thread_lock(&lock);
  bool is_closer = !call->order.send;
  bool is_refused = connection->refuses_calls || (connection->is_closing && !is_closer);
  const char *refusal = is_refused && is_closer ? connection->close_failure : "closed";
  bool starts = !is_refused && gmprt_array_reserve(&table, 1);
  if (starts) {
    call->order.id = ++newest_id;
    table.items[table.count++] = (entry){call->order.id, call};
    gmprt_list_append(is_closer ? &connection->sent_calls : &connection->unsent_calls, &call->link);
  }
  gmprt_thread_unlock(&lock);
  if (starts)
    gmprt_nats_wake(connection, false);
  else
    end_with(call, is_refused ? refusal : gmprt_strerror(GMPRT_NOMEM));
}

/* Encoding and making a ticket may both raise, so a handle owns the call until it starts. */
int gmprt_nats_await(lua_State *L, gmprt_nats_connection *connection, gmprt_nats_order order,
                     gmprt_time timeout) {
  gmprt_nats_call *call =
      gmprt_nats_push_new(L, &gmprt_nats_call_type, sizeof *call, order.source, destroy);
  void **handle = lua_touserdata(L, -1);
  if (order.subject) {
    gmprt_nats_payload payload;
    gmprt_nats_encode(L, order.argument,
                      gmprt_nats_for_sending(connection, order.format, order.header_room),
                      &payload);
    natsStatus status =
        natsMsg_Create(&order.message, order.subject, NULL, payload.bytes, (int)payload.size);
    free(payload.spill);
    if (status != NATS_OK)
      return gmprt_nats_fail(L, gmprt_strerror(GMPRT_NOMEM));
  }
  call->order = order;
  call->ticket = gmprt_lua_new_ticket(L);
  *handle = NULL;
  if (order.source)
    gmprt_nats_start_source(order.source);
  start(connection, call);
  return gmprt_lua_wait_ticket(L, -1, timeout);
}

uint64_t gmprt_nats_newest_call(void) { return newest_id; }

/* Moves the next call that is still awaited to the sent ones, and takes its order. */
static bool take_order(gmprt_nats_connection *connection, uint64_t newest, gmprt_nats_order *copy) {
  bool has_one = false;
  gmprt_thread_lock(&lock);
  gmprt_link *unsent = &connection->unsent_calls;
  while (!has_one && !gmprt_list_is_empty(unsent) && call_of(unsent->next)->order.id <= newest) {
    gmprt_nats_call *call = call_of(unsent->next);
    move(call, &connection->sent_calls);
    has_one = gmprt_lua_is_awaited(call->ticket);
    if (!has_one)
      continue;
    *copy = call->order;
    call->order.message = NULL;
    if (copy->source)
      gmprt_nats_retain(copy->source);
  }
  gmprt_thread_unlock(&lock);
  return has_one;
}

bool gmprt_nats_send_calls(gmprt_nats_connection *connection, uint64_t newest) {
  bool needs_flush = false;
  for (gmprt_nats_order copy; connection->is_connected && take_order(connection, newest, &copy);) {
    (void)snprintf(copy.token, sizeof copy.token, "%s.%" PRIu64, connection->inbox, copy.id);
    needs_flush |= copy.message != NULL;
    natsStatus status = copy.send(connection, &copy);
    if (status != NATS_OK)
      gmprt_nats_refuse(copy.id, gmprt_nats_explain(status).text);
    natsMsg_Destroy(copy.message);
    gmprt_nats_release(copy.source);
  }
  return needs_flush;
}

bool gmprt_nats_has_calls(gmprt_nats_connection *connection) {
  gmprt_thread_lock(&lock);
  bool has_calls = !gmprt_list_is_empty(&connection->unsent_calls) ||
                   !gmprt_list_is_empty(&connection->sent_calls);
  gmprt_thread_unlock(&lock);
  return has_calls;
}

/* Moves the calls of `list` that are over to `out`, and those to be sent again to the unsent. */
static void sweep(gmprt_nats_connection *connection, gmprt_link *list, gmprt_link *out) {
  for (gmprt_link *link = list->next, *next; link != list; link = next) {
    next = link->next;
    gmprt_nats_call *call = call_of(link);
    if (connection->refuses_calls || !gmprt_lua_is_awaited(call->ticket)) {
      remove_call(call);
      gmprt_list_append(out, link);
    } else if (list == &connection->sent_calls && call->order.message) {
      move(call, &connection->unsent_calls);
    }
  }
}

/* Without `ends_all`, nobody waits for the calls that end here, so their reason is never seen. */
void gmprt_nats_sweep_calls(gmprt_nats_connection *connection, bool ends_all) {
  gmprt_link over = {&over, &over};
  gmprt_thread_lock(&lock);
  connection->refuses_calls = ends_all;
  sweep(connection, &connection->unsent_calls, &over);
  sweep(connection, &connection->sent_calls, &over);
  gmprt_thread_unlock(&lock);
  for (gmprt_link *link = over.next, *next; link != &over; link = next) {
    next = link->next;
    end_with(call_of(link), call_of(link)->order.send ? "closed" : connection->close_failure);
  }
}
