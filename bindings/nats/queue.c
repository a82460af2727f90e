/* queue.c: nc:queue, and a queue's methods.
 *
 * Invariant: a put is sent again until the server has stored or refused it. It keeps its
 * Nats-Msg-Id, by which the server stores it only once.
 */
#include "queue.h"

#define DEFAULT_TIMEOUT (30 * GMPRT_SECOND) /* Long enough for a cluster to choose a leader. */
#define LEAST_ACK_WAIT (10 * GMPRT_MILLISECOND)

enum { HEADER_ROOM = 128, PUT_WAIT_MILLISECONDS = 2000, MOST_PREFETCH = 1 << 15 };

typedef struct queue {
  gmprt_nats_object object;
  gmprt_nats_connection *connection;
  gmprt_nats_settings settings; /* Fixed once Lua has the queue. */
  gmprt_thread_mutex lock;
  gmprt_chan *chan; /* The lock. A reference to the latest channel, or NULL. */
  atomic_bool is_closed;
} queue;

static const gmprt_lua_type queue_type = GMPRT_NATS_HANDLE("gmp.nats.queue");

static void destroy(void *object) {
  queue *self = object;
  if (self->chan)
    gmprt_release(self->chan);
  gmprt_thread_mutex_destroy(&self->lock);
  free(self);
}

/* Management blocks, so it goes through gmprt_lua_run_job. */

typedef struct management {
  queue *queue;
  gmprt_nats_operation *operation;
  int64_t result;
  natsStatus status;
  gmprt_nats_reason reason;
} management;

static void run_management(void *data) {
  management *self = data;
  gmprt_nats_attempt attempt = {self->queue->connection, .settings = &self->queue->settings};
  self->status = gmprt_nats_retry(self->operation, &attempt, attempt.settings->timeout);
  self->result = attempt.result;
  if (attempt.code == JSNotEnabledErr)
    self->reason = (gmprt_nats_reason){"the server does not have JetStream enabled"};
  else if (self->status == NATS_NOT_FOUND)
    self->reason = (gmprt_nats_reason){"the queue has been deleted"};
  else if (self->status != NATS_OK)
    self->reason = gmprt_nats_explain(self->status);
}

static int push_outcome(lua_State *L, void *data) {
  management *self = data;
  if (self->status != NATS_OK)
    return gmprt_nats_fail(L, self->reason.text);
  if (self->operation == gmprt_nats_create)
    gmprt_nats_push(L, self->queue);
  else if (self->operation == gmprt_nats_count)
    lua_pushinteger(L, self->result);
  else
    lua_pushboolean(L, true);
  return 1;
}

static void clean_management(void *data) { gmprt_nats_release(((management *)data)->queue); }

static int manage(lua_State *L, queue *self, gmprt_nats_operation *operation) {
  static const gmprt_lua_job_type type = {sizeof(management), run_management, push_outcome,
                                          clean_management};
  if (self->connection->is_closing)
    return gmprt_nats_fail(L, "closed");
  management *call = gmprt_lua_new_job(L, &type);
  call->queue = gmprt_nats_retain(self);
  call->operation = operation;
  return gmprt_lua_run_job(L, -1, self->settings.timeout);
}

static gmprt_nats_names check_name(lua_State *L) {
  size_t size;
  const char *name = gmprt_nats_check_subject(L, 2, false, &size);
  luaL_argcheck(L, size <= GMPRT_NATS_MAX_NAME, 2, "a queue's name has at most 128 bytes");
  luaL_argcheck(L, !strpbrk(name, "*>/\\~\""), 2,
                "a queue's name may not contain * > / \\ ~ or \"");
  return gmprt_nats_names_of(name, "");
}

int gmprt_nats_queue_open(lua_State *L) {
  static const char *const names[] = {"ack_wait", "prefetch", "replicas", "timeout",
                                      "raw",      "max_size", NULL};
  gmprt_nats_connection *connection = gmprt_nats_check(L, 1, &gmprt_nats_connection_type);
  gmprt_nats_settings settings = {.names = check_name(L)};
  gmprt_lua_check_options(L, 3, names);
  settings.format = gmprt_nats_format_options(L, 3, connection->format);
  settings.ack_wait = gmprt_nats_time_option(L, 3, "ack_wait", 0);
  settings.timeout = gmprt_nats_time_option(L, 3, "timeout", DEFAULT_TIMEOUT);
  settings.replicas = (int)gmprt_lua_option_count(L, 3, "replicas", 5, 0);
  settings.prefetch = (size_t)gmprt_lua_option_count(L, 3, "prefetch", MOST_PREFETCH, 1);
  bool is_sound = settings.ack_wait >= LEAST_ACK_WAIT && settings.ack_wait < GMPRT_NEVER / 4;
  luaL_argcheck(L, is_sound || !settings.ack_wait, 3,
                "option 'ack_wait' must be at least 10ms, and finite");
  queue *self = gmprt_nats_push_new(L, &queue_type, sizeof *self, connection, destroy);
  self->connection = connection;
  self->settings = settings;
  self->lock = (gmprt_thread_mutex)GMPRT_THREAD_MUTEX_INIT;
  return manage(L, self, gmprt_nats_create);
}

static int size(lua_State *L) {
  return manage(L, gmprt_nats_check(L, 1, &queue_type), gmprt_nats_count);
}

void gmprt_nats_on_stored(jsCtx *jetstream, natsMsg *message, jsPubAck *stored, jsPubAckErr *error,
                          void *unused) {
  const char *token = "";
  (void)jetstream, (void)unused;
  natsMsgHeader_Get(message, "Nats-Msg-Id", &token);
  uint64_t id = token ? gmprt_nats_id_of(token) : 0;
  bool is_unanswered = stored ? !gmprt_nats_is_stored(stored)
                              : error->ErrCode != JSInsufficientResourcesErr &&
                                    gmprt_nats_is_transient(error->Err, error->ErrCode);
  if (is_unanswered) {
    gmprt_nats_resend(id, message);
    return;
  }
  if (stored)
    gmprt_nats_complete(id, gmprt_boolean(true));
  else
    gmprt_nats_refuse(id, error->ErrText);
  natsMsg_Destroy(message);
}

static natsStatus send_put(gmprt_nats_connection *connection, gmprt_nats_order *order) {
  jsPubOptions options = {.MsgId = order->token, .MaxWait = PUT_WAIT_MILLISECONDS};
  natsStatus status = js_PublishMsgAsync(connection->library.jetstream, &order->message, &options);
  if (status == NATS_OK || !gmprt_nats_is_transient(status, 0))
    return status;
  gmprt_nats_resend(order->id, order->message);
  order->message = NULL;
  return NATS_OK;
}

static int put(lua_State *L) {
  queue *self = gmprt_nats_check(L, 1, &queue_type);
  luaL_argcheck(L, !lua_isnoneornil(L, 2), 2, "cannot send nil");
  gmprt_time timeout = luaL_opt(L, gmprt_lua_check_duration, 3, self->settings.timeout);
  if (self->is_closed)
    return gmprt_nats_fail(L, "closed");
  gmprt_nats_order order = {send_put, self->settings.names.subject, 2, self->settings.format,
                            .header_room = HEADER_ROOM};
  return gmprt_nats_await(L, self->connection, order, timeout);
}

/* Returns a reference to the channel that is in use, which `candidate` becomes if there is none. */
static gmprt_chan *choose_chan(queue *self, gmprt_chan *candidate, bool *has_thread) {
  gmprt_thread_lock(&self->lock);
  gmprt_chan *old = self->chan;
  bool is_spent = !old || !gmprt_nats_source_of(old)->is_running;
  if (is_spent && candidate) {
    gmprt_retain(self->chan = candidate);
    if (self->is_closed)
      gmprt_chan_close(candidate);
    else
      *has_thread = gmprt_nats_start_fetcher(candidate);
  }
  gmprt_chan *chosen = is_spent ? candidate : old;
  if (chosen)
    gmprt_retain(chosen);
  gmprt_thread_unlock(&self->lock);
  if (is_spent && candidate && old)
    gmprt_release(old);
  return chosen;
}

static int chan(lua_State *L) {
  queue *self = gmprt_nats_check(L, 1, &queue_type);
  bool has_thread = true;
  gmprt_value value;
  gmprt_chan *chosen = choose_chan(self, NULL, &has_thread);
  if (!chosen)
    chosen = choose_chan(self, gmprt_nats_push_fetcher(L, self->connection, &self->settings),
                         &has_thread);
  if (gmprt_nats_make_chan_value(chosen, &value) != GMPRT_OK)
    gmprt_nats_raise_no_memory(L);
  gmprt_lua_push_value(L, value);
  return has_thread ? 1 : luaL_error(L, "%s", gmprt_strerror(GMPRT_EXHAUSTED));
}

static int close_queue(lua_State *L) {
  queue *self = gmprt_nats_check(L, 1, &queue_type);
  gmprt_thread_lock(&self->lock);
  self->is_closed = true;
  if (self->chan)
    gmprt_nats_stop_source(gmprt_nats_source_of(self->chan));
  gmprt_thread_unlock(&self->lock);
  return 0;
}

static int delete_queue(lua_State *L) {
  close_queue(L);
  return manage(L, gmprt_nats_check(L, 1, &queue_type), gmprt_nats_delete);
}

void gmprt_nats_define_queues(lua_State *L) {
  static const luaL_Reg methods[] = {
      {"put", put},           {"chan", chan},           {"size", size}, {"delete", delete_queue},
      {"close", close_queue}, {"__close", close_queue}, {NULL, NULL}};
  gmprt_nats_define(L, &queue_type, methods);
}
