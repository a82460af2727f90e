/* connection.c: a connection's life, its outbox, and the writer thread that empties it.
 *
 * Invariants:
 *   - Records are performed once each, in the order of their posting.
 *   - While the server is away they stay in the outbox, where publishers see that it is full.
 *   - The library's callbacks may come after a connection has gone, so they find it in the
 *     registry.
 *   - When the process exits, each connection first sends what it has, for a bounded time.
 */
#include <stdalign.h>

#include "client.h"

enum { FULL_SIZE = 1 << 20, BATCH_SIZE = 64 << 10, SIGNED_DIALS = 4 };

#define CLOSE_TIME (2 * GMPRT_SECOND)
#define SWEEP_TIME (100 * GMPRT_MILLISECOND)
#define LINGER_TIME (GMPRT_MILLISECOND / 4) /* The library's own flusher waits longer. */

static struct {
  gmprt_thread_mutex lock;
  gmprt_thread_cond emptied;
  gmprt_link connections; /* Those whose writer runs. */
  bool is_forked;         /* Set in the child of a fork, which has no writers. */
} registry = {.lock = GMPRT_THREAD_MUTEX_INIT,
              .emptied = GMPRT_THREAD_COND_INIT,
              .connections = {&registry.connections, &registry.connections}};

/* Posting */

static size_t size_of(const gmprt_nats_record *record) {
  size_t size = sizeof *record + record->subject_size + record->payload_size;
  return (size + alignof(gmprt_nats_record) - 1) & -alignof(gmprt_nats_record);
}

static void wake_locked(gmprt_nats_connection *self, bool is_urgent) {
  self->is_woken = true;
  self->is_urgent |= is_urgent;
  self->wake_size = SIZE_MAX;
  gmprt_thread_signal(&self->wakes_writer);
}

void gmprt_nats_wake(gmprt_nats_connection *self, bool is_urgent) {
  gmprt_thread_lock(&self->lock);
  wake_locked(self, is_urgent);
  gmprt_thread_unlock(&self->lock);
}

/* Returns where the record's bytes go, or NULL when out of memory. The caller holds the lock. */
static char *append(gmprt_nats_connection *self, gmprt_nats_record record) {
  gmprt_buffer *outbox = &self->outbox;
  size_t size = size_of(&record);
  if (size > outbox->room - outbox->end && !gmprt_buffer_reserve(outbox, size, SIZE_MAX))
    return NULL;
  char *place = memcpy(outbox->bytes + outbox->end, &record, sizeof record);
  __builtin_prefetch(place + 512, 1); /* The writer's core had that memory last. */
  outbox->end += size;
  if (outbox->end >= FULL_SIZE)
    self->is_full = true;
  if (outbox->end >= self->wake_size)
    wake_locked(self, false);
  return place + sizeof record;
}

gmprt_status gmprt_nats_post_message(gmprt_nats_connection *self, const char *subject,
                                     size_t subject_size, const gmprt_nats_payload *payload,
                                     bool is_urgent) {
  gmprt_nats_record record = {.subject_size = subject_size + 1, .payload_size = payload->size};
  gmprt_thread_lock(&self->lock);
  bool is_closing = self->is_closing;
  char *place = is_closing ? NULL : append(self, record);
  if (place) {
    memcpy(place, subject, record.subject_size);
    memcpy(place + record.subject_size, payload->bytes, payload->size);
  }
  if (place && is_urgent)
    wake_locked(self, true);
  gmprt_thread_unlock(&self->lock);
  return place ? GMPRT_OK : is_closing ? GMPRT_CLOSED : GMPRT_NOMEM;
}

void gmprt_nats_post(gmprt_nats_connection *self, gmprt_nats_record record) {
  gmprt_thread_lock(&self->lock);
  bool is_posted = !self->is_finished && append(self, record);
  gmprt_thread_unlock(&self->lock);
  if (!is_posted)
    record.perform(&record);
}

void gmprt_nats_count_fetchers(gmprt_nats_connection *self, int change) {
  gmprt_thread_lock(&self->lock);
  self->fetchers += change;
  wake_locked(self, false);
  gmprt_thread_unlock(&self->lock);
}

/* The library's connection is closed by now, so nothing here blocks. */
static void release_owner(gmprt_nats_connection *self) {
  if (!gmprt_refcount_release(&self->owners))
    return;
  jsCtx_Destroy(self->library.jetstream);
  natsSubscription_Destroy(self->library.replies);
  natsConnection_Destroy(self->library.client);
  natsOptions_Destroy(self->options);
  natsInbox_Destroy(self->inbox);
  gmprt_release(self->anchor);
  gmprt_buffer_free(&self->outbox);
  gmprt_thread_cond_destroy(&self->wakes_writer, &self->lock);
  gmprt_thread_mutex_destroy(&self->library.lock);
  free(self);
}

static void close_unused(void *connection) {
  gmprt_nats_close(connection);
  release_owner(connection);
}

/* The library's connection */

bool gmprt_nats_notice_overflow(gmprt_nats_connection *self) {
  const char *text;
  if (!natsConnection_IsClosed(self->library.client))
    return false;
  natsConnection_GetLastError(self->library.client, &text);
  if (!gmprt_nats_starts_with(text, GMPRT_NATS_NO_ROOM))
    return false;
  self->library.needs_new_client = true;
  self->is_connected = false;
  return true;
}

/* The library crashes if asked for the list before the first put, hence the first call. */
static void resend_puts(jsCtx *jetstream) {
  natsMsgList puts = {0};
  jsPubAckErr unanswered = {.Err = NATS_CONNECTION_DISCONNECTED};
  if (jetstream && js_PublishAsyncComplete(jetstream, &(jsPubOptions){.MaxWait = 1}) != NATS_OK)
    js_PublishAsyncGetPendingList(&puts, jetstream);
  for (int i = 0; i < puts.Count; i++) {
    gmprt_nats_on_stored(jetstream, puts.Msgs[i], NULL, &unanswered, NULL);
    puts.Msgs[i] = NULL;
  }
  natsMsgList_Destroy(&puts);
}

/* Takes the place of the client that has closed, if any. A failure changes nothing. */
static natsStatus connect_new_client(gmprt_nats_connection *self) {
  natsConnection *client = NULL;
  jsCtx *jetstream = NULL;
  natsSubscription *replies = NULL;
  char subject[GMPRT_NATS_TOKEN_SIZE];
  jsOptions options = {.PublishAsync.AckHandler = gmprt_nats_on_stored};
  (void)snprintf(subject, sizeof subject, "%s.*", self->inbox);
  natsStatus status = gmprt_nats_connect_client(&client, self->options);
  if (status == NATS_OK)
    status = natsConnection_JetStream(&jetstream, client, &options);
  if (status == NATS_OK)
    status = natsConnection_Subscribe(&replies, client, subject, gmprt_nats_on_reply, NULL);
  if (status != NATS_OK) {
    jsCtx_Destroy(jetstream);
    natsConnection_Destroy(client);
    return status;
  }
  resend_puts(self->library.jetstream);
  jsCtx_Destroy(self->library.jetstream);
  natsSubscription_Destroy(self->library.replies);
  self->library.jetstream = jetstream;
  self->library.replies = replies;
  gmprt_thread_lock(&self->library.lock);
  natsConnection_Destroy(self->library.client);
  self->library.client = client;
  self->library.needs_new_client = false;
  /* Under the lock, so that no other thread can take their room on the server. */
  for (gmprt_nats_source *each; (each = gmprt_nats_next_to_resubscribe(self));
       gmprt_nats_release(each))
    gmprt_nats_resubscribe(each);
  gmprt_thread_unlock(&self->library.lock);
  return NATS_OK;
}

/* The writer */

typedef struct writer {
  gmprt_nats_connection *connection;
  gmprt_buffer batch;
  size_t messages; /* Of the batch's records, those that publish. */
  gmprt_time next_sweep, next_dial;
} writer;

static void perform_batch(writer *self) {
  size_t failures = 0;
  gmprt_nats_reason reason;
  self->messages = 0;
  for (size_t at = 0; at < self->batch.end;) {
    const gmprt_nats_record *record = (const gmprt_nats_record *)(self->batch.bytes + at);
    const char *subject = (const char *)(record + 1);
    at += size_of(record);
    if (record->perform) {
      record->perform(record);
      continue;
    }
    self->messages++;
    natsStatus status =
        natsConnection_Publish(self->connection->library.client, subject,
                               subject + record->subject_size, (int)record->payload_size);
    if (status != NATS_OK && failures++ == 0)
      reason = gmprt_nats_explain(status);
  }
  if (failures > 0)
    gmprt_nats_report(self->connection, "%zu messages were not sent: %s", failures, reason.text);
}

/* Returns whether somebody waits for what it has written. */
static bool write_outbox(writer *self) {
  gmprt_nats_connection *connection = self->connection;
  gmprt_buffer empty = {.bytes = self->batch.bytes, .room = self->batch.room};
  gmprt_thread_lock(&connection->lock);
  bool is_urgent = connection->is_urgent;
  self->batch = connection->outbox;
  connection->outbox = empty;
  connection->is_full = connection->is_urgent = false;
  gmprt_thread_unlock(&connection->lock);
  perform_batch(self);
  return is_urgent;
}

static void handle_closure(gmprt_nats_connection *connection) {
  const char *text;
  natsStatus why = natsConnection_GetLastError(connection->library.client, &text);
  if (gmprt_nats_notice_overflow(connection)) {
    gmprt_nats_report(connection, "connecting again, as the server says: %s", text);
    return;
  }
  gmprt_nats_report(connection, "the connection has closed for good: %s",
                    *text ? text : natsStatus_GetText(why));
  gmprt_nats_close(connection);
}

static void check_state(writer *self) {
  gmprt_nats_connection *connection = self->connection;
  /* At most once a second, as a queue that finds no room for its subscriptions goes on trying. */
  if (connection->library.needs_new_client && gmprt_clock() >= self->next_dial) {
    self->next_dial = gmprt_nats_after(GMPRT_SECOND);
    connect_new_client(connection);
  }
  natsConnStatus status = natsConnection_Status(connection->library.client);
  connection->is_connected = status == NATS_CONN_STATUS_CONNECTED;
  if (connection->is_connected)
    connection->max_payload = (size_t)natsConnection_GetMaxPayload(connection->library.client);
  if (status == NATS_CONN_STATUS_CLOSED && !connection->is_closing &&
      !connection->library.needs_new_client)
    handle_closure(connection);
  if (gmprt_clock() < self->next_sweep)
    return;
  self->next_sweep = gmprt_nats_after(SWEEP_TIME);
  gmprt_nats_sweep_calls(connection, false);
  if (gmprt_chan_recv(connection->anchor, &(gmprt_value){0}, GMPRT_NOWAIT) == GMPRT_CLOSED)
    gmprt_nats_close(connection);
}

/* After a batch it lingers for the next one, so a busy publisher seldom has to wake it. */
static void wait_for_work(writer *self) {
  gmprt_nats_connection *connection = self->connection;
  bool lingers = connection->is_connected && self->batch.end > 0;
  bool has_work = connection->library.needs_new_client || gmprt_nats_has_calls(connection);
  gmprt_time duration = has_work ? SWEEP_TIME : GMPRT_SECOND;
  size_t wake_size = lingers ? BATCH_SIZE : connection->is_connected ? 1 : SIZE_MAX;
  gmprt_thread_lock(&connection->lock);
  if (!connection->is_woken && connection->outbox.end < wake_size) {
    connection->wake_size = wake_size;
    gmprt_thread_wait(&connection->wakes_writer, &connection->lock,
                      gmprt_nats_after(lingers ? LINGER_TIME : duration));
  }
  connection->wake_size = SIZE_MAX;
  connection->is_woken = false;
  gmprt_thread_unlock(&connection->lock);
}

static void serve_once(writer *self) {
  check_state(self);
  if (self->connection->is_connected) {
    uint64_t newest = gmprt_nats_newest_call();
    bool is_urgent = write_outbox(self);
    /* A flush with next to no timeout sends the library's buffer now, not a millisecond later. */
    if (gmprt_nats_send_calls(self->connection, newest) || is_urgent)
      natsConnection_FlushTimeout(self->connection->library.client, 1);
  }
  wait_for_work(self);
}

/* Returns why the server may lack some of what was posted, or NULL. */
static const char *finish(writer *self) {
  gmprt_nats_connection *connection = self->connection;
  gmprt_time deadline = gmprt_nats_after(gmprt_earlier(connection->timeout, CLOSE_TIME));
  while ((connection->fetchers > 0 || connection->library.needs_new_client) &&
         gmprt_clock() < deadline)
    serve_once(self);
  write_outbox(self);
  natsStatus status = NATS_OK;
  if (connection->is_connected || self->batch.end > 0)
    status = natsConnection_FlushTimeout(connection->library.client,
                                         gmprt_nats_milliseconds(deadline - gmprt_clock()));
  if (status != NATS_OK && self->messages > 0)
    gmprt_nats_report(connection, "closed with %zu messages that may not have been sent",
                      self->messages);
  natsConnection_Close(connection->library.client);
  gmprt_thread_lock(&connection->lock);
  connection->is_finished = true;
  connection->is_connected = false;
  gmprt_thread_unlock(&connection->lock);
  write_outbox(self);
  return status == NATS_OK ? NULL : status == NATS_TIMEOUT ? "timeout" : "closed";
}

static void *run_writer(void *connection) {
  writer self = {.connection = connection};
  while (!self.connection->is_closing)
    serve_once(&self);
  self.connection->close_failure = finish(&self);
  gmprt_nats_sweep_calls(connection, true);
  gmprt_buffer_free(&self.batch);
  gmprt_thread_lock(&registry.lock);
  gmprt_list_remove(&self.connection->link);
  release_owner(connection);
  gmprt_thread_broadcast(&registry.emptied);
  gmprt_thread_unlock(&registry.lock);
  return NULL;
}

/* The registry */

/* Tells the writer that the connection's state has changed, and reports `problem` unless NULL. */
static void notify(const void *connection, const char *problem) {
  gmprt_thread_lock(&registry.lock);
  gmprt_list_each(link, &registry.connections) {
    gmprt_nats_connection *each = gmprt_container_of(link, gmprt_nats_connection, link);
    if (each == connection && problem)
      gmprt_nats_report(each, "the server says: %s", problem);
    if (each == connection)
      gmprt_nats_wake(each, false);
  }
  gmprt_thread_unlock(&registry.lock);
}

static void on_change(natsConnection *client, void *connection) {
  (void)client;
  notify(connection, NULL);
}

/* A subscription reports its own losses. */
static void on_error(natsConnection *client, natsSubscription *subscription, natsStatus status,
                     void *connection) {
  (void)client, (void)subscription;
  if (status == NATS_SLOW_CONSUMER)
    return;
  natsStatus last;
  const char *text = nats_GetLastError(&last); /* The connection's own may be a later one. */
  notify(connection, text && last == status ? text : natsStatus_GetText(status));
}

static void close_all(void) {
  if (registry.is_forked)
    return;
  gmprt_time deadline = gmprt_nats_after(CLOSE_TIME + SWEEP_TIME);
  gmprt_thread_lock(&registry.lock);
  gmprt_list_each(link, &registry.connections) {
    gmprt_nats_close(gmprt_container_of(link, gmprt_nats_connection, link));
  }
  while (!gmprt_list_is_empty(&registry.connections) && gmprt_clock() < deadline)
    gmprt_thread_wait(&registry.emptied, &registry.lock, deadline);
  gmprt_thread_unlock(&registry.lock);
}

static void note_fork(void) { registry.is_forked = true; }

/* Exit handlers run in reverse, and ours needs the library, so call this once that has started.
 * Returns false when out of memory. */
static bool add_handlers(void) {
  static bool handles_fork, handles_exit; /* The registry's lock. */
  gmprt_thread_lock(&registry.lock);
  handles_fork = handles_fork || gmprt_at_fork(NULL, NULL, note_fork);
  handles_exit = handles_exit || (handles_fork && atexit(close_all) == 0);
  bool ok = handles_exit;
  gmprt_thread_unlock(&registry.lock);
  return ok;
}

/* Opening */

gmprt_nats_connection *gmprt_nats_connection_new(lua_State *L) {
  gmprt_nats_connection *self =
      gmprt_nats_new(&gmprt_nats_connection_type, sizeof *self, NULL, close_unused);
  if (!self || !(self->anchor = gmprt_chan_new(gmprt_lua_runtime(L), 0))) {
    free(self);
    return NULL;
  }
  self->owners = 1;
  self->rt = gmprt_lua_runtime(L);
  self->lock = (gmprt_thread_mutex)GMPRT_THREAD_MUTEX_INIT;
  self->library.lock = (gmprt_thread_mutex)GMPRT_THREAD_MUTEX_INIT;
  self->wakes_writer = (gmprt_thread_cond)GMPRT_THREAD_COND_INIT;
  gmprt_list_init(&self->sources);
  gmprt_list_init(&self->unsent_calls);
  gmprt_list_init(&self->sent_calls);
  return self;
}

static natsStatus start_writer(gmprt_nats_connection *self) {
  self->is_connected = true;
  self->max_payload = (size_t)natsConnection_GetMaxPayload(self->library.client);
  gmprt_thread_lock(&registry.lock);
  bool has_started = gmprt_thread_start(NULL, 0, run_writer, self);
  if (has_started) {
    gmprt_refcount_retain(&self->owners);
    gmprt_list_insert_after(&registry.connections, &self->link);
  }
  gmprt_thread_unlock(&registry.lock);
  return has_started ? NATS_OK : NATS_SYS_ERROR;
}

/* nats.c 3.4 leaves out a signature whose first byte is zero, and each dial signs a new nonce. */
static natsStatus connect_first_client(gmprt_nats_connection *self, bool signs) {
  natsStatus status = connect_new_client(self);
  for (int dials = 1; signs && status == NATS_CONNECTION_AUTH_FAILED && dials < SIGNED_DIALS;
       dials++)
    status = connect_new_client(self);
  return status;
}

natsStatus gmprt_nats_open(gmprt_nats_connection *self, bool signs) {
  natsOptions *options = self->options;
  if (!add_handlers())
    return NATS_NO_MEMORY;
  natsOptions_SetDisconnectedCB(options, on_change, self);
  natsOptions_SetReconnectedCB(options, on_change, self);
  natsOptions_SetClosedCB(options, on_change, self);
  natsOptions_SetErrorHandler(options, on_error, self);
  natsStatus status = natsInbox_Create(&self->inbox);
  if (status == NATS_OK)
    status = connect_first_client(self, signs);
  if (status == NATS_OK)
    status = start_writer(self);
  if (status != NATS_OK)
    natsConnection_Close(self->library.client);
  return status;
}
