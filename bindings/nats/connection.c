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
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "client.h"

enum { FULL_SIZE = 1 << 20, BATCH_SIZE = 64 << 10 };

#define CLOSE_TIME (2 * GMPRT_SECOND)
#define SWEEP_TIME (100 * GMPRT_MILLISECOND)
#define LINGER_TIME (GMPRT_MILLISECOND / 4) /* The library's own flusher waits longer. */

static struct {
  pthread_mutex_t lock;
  pthread_cond_t emptied;
  LIST_HEAD(, gmprt_nats_connection) connections; /* Those whose writer runs. */
  pid_t process;
} registry = {.lock = PTHREAD_MUTEX_INITIALIZER, .emptied = PTHREAD_COND_INITIALIZER};

/* Posting */

static size_t size_of(const gmprt_nats_record *record) {
  size_t size = sizeof *record + record->subject_size + record->payload_size;
  return (size + alignof(gmprt_nats_record) - 1) & -alignof(gmprt_nats_record);
}

static void wake_locked(gmprt_nats_connection *self) {
  self->has_news = true;
  self->wake_size = SIZE_MAX;
  pthread_cond_signal(&self->wakes_writer);
}

void gmprt_nats_wake(gmprt_nats_connection *self) {
  pthread_mutex_lock(&self->lock);
  wake_locked(self);
  pthread_mutex_unlock(&self->lock);
}

void gmprt_nats_hurry(gmprt_nats_connection *self) {
  pthread_mutex_lock(&self->lock);
  self->is_urgent = true;
  wake_locked(self);
  pthread_mutex_unlock(&self->lock);
}

/* Returns where the record's bytes go, or NULL when out of memory. The caller holds the lock. */
static char *append(gmprt_nats_connection *self, gmprt_nats_record record) {
  gmprt_nats_outbox *outbox = &self->outbox;
  size_t size = outbox->size + size_of(&record);
  if (size > outbox->capacity) {
    char *bytes = realloc(outbox->bytes, size + size / 2);
    if (!bytes)
      return NULL;
    *outbox = (gmprt_nats_outbox){bytes, outbox->size, size + size / 2};
  }
  char *place = memcpy(outbox->bytes + outbox->size, &record, sizeof record);
  __builtin_prefetch(place + 512, 1); /* The writer's core had that memory last. */
  outbox->size = size;
  if (size >= FULL_SIZE)
    self->is_full = true;
  if (size >= self->wake_size)
    wake_locked(self);
  return place + sizeof record;
}

static natsStatus publish(gmprt_nats_connection *self, const gmprt_nats_record *record) {
  const char *subject = (const char *)(record + 1);
  return natsConnection_Publish(self->client, subject, subject + record->subject_size,
                                (int)record->payload_size);
}

gmprt_status gmprt_nats_post_message(gmprt_nats_connection *self, const char *subject,
                                     size_t subject_size, const gmprt_nats_payload *payload,
                                     bool is_urgent) {
  gmprt_nats_record record = {publish, NULL, 0, subject_size + 1, payload->size};
  pthread_mutex_lock(&self->lock);
  bool is_closing = self->is_closing;
  char *place = is_closing ? NULL : append(self, record);
  if (place)
    memcpy(mempcpy(place, subject, record.subject_size), payload->bytes, payload->size);
  if (place && is_urgent) {
    self->is_urgent = true;
    wake_locked(self);
  }
  pthread_mutex_unlock(&self->lock);
  return place ? GMPRT_OK : is_closing ? GMPRT_CLOSED : GMPRT_NOMEM;
}

void gmprt_nats_post(gmprt_nats_connection *self, gmprt_nats_record record) {
  pthread_mutex_lock(&self->lock);
  bool is_posted = !self->is_finished && append(self, record);
  pthread_mutex_unlock(&self->lock);
  if (!is_posted)
    record.perform(self, &record);
}

static natsStatus destroy_subscription(gmprt_nats_connection *self,
                                       const gmprt_nats_record *record) {
  (void)self;
  natsSubscription_Destroy(record->argument);
  return NATS_OK;
}

void gmprt_nats_post_destroy(gmprt_nats_connection *self, natsSubscription *subscription) {
  if (subscription)
    gmprt_nats_post(self, (gmprt_nats_record){destroy_subscription, .argument = subscription});
}

void gmprt_nats_count_feeders(gmprt_nats_connection *self, int change) {
  pthread_mutex_lock(&self->lock);
  self->feeders += change;
  wake_locked(self);
  pthread_mutex_unlock(&self->lock);
}

/* Closing. It counts as a feeder meanwhile, as stopping a source may give jobs back. */

void gmprt_nats_close(gmprt_nats_connection *self) {
  pthread_mutex_lock(&self->lock);
  self->is_closing = true;
  self->feeders++;
  pthread_mutex_unlock(&self->lock);
  gmprt_nats_stop_sources(self);
  gmprt_nats_count_feeders(self, -1);
}

/* The library's connection is closed by now, so nothing here blocks. */
static void disown(gmprt_nats_connection *self) {
  if (--self->owners > 0)
    return;
  jsCtx_Destroy(self->jetstream);
  natsSubscription_Destroy(self->replies);
  natsConnection_Destroy(self->client);
  natsOptions_Destroy(self->options);
  natsInbox_Destroy(self->inbox);
  gmprt_release(self->anchor);
  pthread_cond_destroy(&self->wakes_writer);
  pthread_mutex_destroy(&self->lock);
  pthread_mutex_destroy(&self->client_lock);
  free(self->outbox.bytes);
  free(self);
}

static void abandon(void *connection) {
  gmprt_nats_close(connection);
  disown(connection);
}

/* The library's connection */

natsStatus gmprt_nats_new_context(gmprt_nats_connection *self, jsCtx **out) {
  pthread_mutex_lock(&self->client_lock);
  natsStatus status = natsConnection_JetStream(out, self->client, NULL);
  pthread_mutex_unlock(&self->client_lock);
  return status;
}

bool gmprt_nats_notice_overflow(gmprt_nats_connection *self) {
  const char *text;
  if (!natsConnection_IsClosed(self->client))
    return false;
  natsConnection_GetLastError(self->client, &text);
  if (strcasecmp(text, GMPRT_NATS_NO_ROOM) != 0)
    return false;
  self->needs_new_client = true;
  self->is_connected = false;
  return true;
}

/* The library crashes if asked for the list before the first put, so it is asked if there are any.
 */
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
  char subject[sizeof(gmprt_nats_token)];
  jsOptions options;
  jsOptions_Init(&options);
  options.PublishAsync.AckHandler = gmprt_nats_on_stored;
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
  resend_puts(self->jetstream);
  jsCtx_Destroy(self->jetstream);
  natsSubscription_Destroy(self->replies);
  self->jetstream = jetstream;
  self->replies = replies;
  pthread_mutex_lock(&self->client_lock);
  natsConnection_Destroy(self->client);
  self->client = client;
  self->needs_new_client = false;
  gmprt_nats_resume_sources(self); /* Before another thread can take their room on the server. */
  pthread_mutex_unlock(&self->client_lock);
  return NATS_OK;
}

/* The writer */

typedef struct writer {
  gmprt_nats_connection *connection;
  gmprt_nats_outbox batch;
  size_t messages; /* Of the batch's records, those that publish. */
  gmprt_time next_sweep, next_dial;
} writer;

static void perform_batch(writer *self) {
  size_t failures = 0;
  gmprt_nats_reason reason;
  self->messages = 0;
  for (size_t at = 0; at < self->batch.size;) {
    const gmprt_nats_record *record = (const gmprt_nats_record *)(self->batch.bytes + at);
    natsStatus status = record->perform(self->connection, record);
    if (status != NATS_OK && record->perform == publish && failures++ == 0)
      reason = gmprt_nats_explain(status);
    self->messages += record->perform == publish;
    at += size_of(record);
  }
  if (failures > 0)
    gmprt_nats_report(self->connection, "%zu messages were not sent: %s", failures, reason.text);
}

/* Returns whether somebody waits for what it has written. */
static bool write_outbox(writer *self) {
  gmprt_nats_connection *connection = self->connection;
  gmprt_nats_outbox empty = {self->batch.bytes, 0, self->batch.capacity};
  pthread_mutex_lock(&connection->lock);
  bool is_urgent = connection->is_urgent;
  self->batch = connection->outbox;
  connection->outbox = empty;
  connection->is_full = connection->is_urgent = false;
  pthread_mutex_unlock(&connection->lock);
  perform_batch(self);
  return is_urgent;
}

/* A flush with next to no timeout sends the library's buffer now, not a millisecond later. */
static void write_all(writer *self) {
  uint64_t newest = gmprt_nats_newest_call();
  bool is_urgent = write_outbox(self);
  if (gmprt_nats_send_calls(self->connection, newest) || is_urgent)
    natsConnection_FlushTimeout(self->connection->client, 1);
}

/* At most once a second, as a queue that finds no room for its subscriptions goes on trying. */
static void replace_client(writer *self) {
  if (gmprt_nats_now() < self->next_dial)
    return;
  self->next_dial = gmprt_nats_after(GMPRT_SECOND);
  connect_new_client(self->connection);
}

static void handle_closure(gmprt_nats_connection *connection) {
  const char *text;
  natsStatus why = natsConnection_GetLastError(connection->client, &text);
  if (gmprt_nats_notice_overflow(connection)) {
    gmprt_nats_report(connection, "connecting again, as the server says: %s", text);
    return;
  }
  gmprt_nats_report(connection, "the connection has closed for good: %s",
                    *text ? text : natsStatus_GetText(why));
  gmprt_nats_close(connection);
}

static void look_around(writer *self) {
  gmprt_nats_connection *connection = self->connection;
  if (connection->needs_new_client)
    replace_client(self);
  natsConnStatus status = natsConnection_Status(connection->client);
  connection->is_connected = status == NATS_CONN_STATUS_CONNECTED;
  if (connection->is_connected)
    connection->max_payload = (size_t)natsConnection_GetMaxPayload(connection->client);
  if (status == NATS_CONN_STATUS_CLOSED && !connection->is_closing && !connection->needs_new_client)
    handle_closure(connection);
  if (gmprt_nats_now() < self->next_sweep)
    return;
  self->next_sweep = gmprt_nats_after(SWEEP_TIME);
  gmprt_nats_sweep_calls(connection);
  if (gmprt_chan_recv(connection->anchor, &(gmprt_value){0}, GMPRT_NOWAIT) == GMPRT_CLOSED)
    gmprt_nats_close(connection);
}

/* After a batch it lingers for the next one, so a busy publisher seldom has to wake it. */
static void rest(writer *self) {
  gmprt_nats_connection *connection = self->connection;
  bool lingers = connection->is_connected && self->batch.size > 0;
  bool has_work = connection->needs_new_client || gmprt_nats_has_calls(connection);
  gmprt_time duration = has_work ? SWEEP_TIME : GMPRT_SECOND;
  size_t wake_size = lingers ? BATCH_SIZE : connection->is_connected ? 1 : SIZE_MAX;
  pthread_mutex_lock(&connection->lock);
  if (!connection->has_news && connection->outbox.size < wake_size) {
    connection->wake_size = wake_size;
    gmprt_nats_wait(&connection->wakes_writer, &connection->lock,
                    gmprt_nats_after(lingers ? LINGER_TIME : duration));
  }
  connection->wake_size = SIZE_MAX;
  connection->has_news = false;
  pthread_mutex_unlock(&connection->lock);
}

static bool is_quiet(gmprt_nats_connection *connection) {
  pthread_mutex_lock(&connection->lock);
  bool result = connection->feeders == 0;
  pthread_mutex_unlock(&connection->lock);
  return result;
}

static void serve_once(writer *self) {
  look_around(self);
  if (self->connection->is_connected)
    write_all(self);
  rest(self);
}

/* Returns why the server may lack some of what was posted, or NULL. */
static const char *finish(writer *self) {
  gmprt_nats_connection *connection = self->connection;
  gmprt_time deadline = gmprt_nats_after(gmprt_nats_least(connection->timeout, CLOSE_TIME));
  while ((!is_quiet(connection) || connection->needs_new_client) && gmprt_nats_now() < deadline)
    serve_once(self);
  write_outbox(self);
  natsStatus status = NATS_OK;
  if (connection->is_connected || self->batch.size > 0)
    status = natsConnection_FlushTimeout(connection->client,
                                         gmprt_nats_milliseconds(deadline - gmprt_nats_now()));
  if (status != NATS_OK && self->messages > 0)
    gmprt_nats_report(connection, "closed with %zu messages that may not have been sent",
                      self->messages);
  natsConnection_Close(connection->client);
  pthread_mutex_lock(&connection->lock);
  connection->is_finished = true;
  connection->is_connected = false;
  pthread_mutex_unlock(&connection->lock);
  write_outbox(self);
  return status == NATS_OK ? NULL : status == NATS_TIMEOUT ? "timeout" : "closed";
}

static void *run_writer(void *connection) {
  writer self = {.connection = connection};
  while (!self.connection->is_closing)
    serve_once(&self);
  gmprt_nats_end_calls(connection, finish(&self));
  free(self.batch.bytes);
  pthread_mutex_lock(&registry.lock);
  LIST_REMOVE(self.connection, registered);
  disown(connection);
  pthread_cond_broadcast(&registry.emptied);
  pthread_mutex_unlock(&registry.lock);
  return NULL;
}

/* The registry */

/* Tells the writer that the connection's state has changed, and reports `problem` unless NULL. */
static void notify(const void *connection, const char *problem) {
  gmprt_nats_connection *each;
  pthread_mutex_lock(&registry.lock);
  LIST_FOREACH(each, &registry.connections, registered) {
    if (each == connection && problem)
      gmprt_nats_report(each, "the server says: %s", problem);
    if (each == connection)
      gmprt_nats_wake(each);
  }
  pthread_mutex_unlock(&registry.lock);
}

static void on_change(natsConnection *client, void *connection) {
  (void)client;
  notify(connection, NULL);
}

/* A subscription tells of its own losses. */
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
  gmprt_nats_connection *each;
  if (registry.process != getpid()) /* The child of a fork has no writers. */
    return;
  gmprt_time deadline = gmprt_nats_after(CLOSE_TIME + SWEEP_TIME);
  pthread_mutex_lock(&registry.lock);
  LIST_FOREACH(each, &registry.connections, registered) { gmprt_nats_close(each); }
  while (!LIST_EMPTY(&registry.connections) && gmprt_nats_now() < deadline)
    gmprt_nats_wait(&registry.emptied, &registry.lock, deadline);
  pthread_mutex_unlock(&registry.lock);
}

/* Exit handlers run in reverse, and ours needs the library and OpenSSL. So they are started first.
 */
static void prepare_for_exit(void) {
  natsOptions *options = NULL;
  if (natsOptions_Create(&options) == NATS_OK)
    natsOptions_SetSecure(options, true);
  natsOptions_Destroy(options);
  registry.process = getpid();
  (void)atexit(close_all);
}

/* Opening */

gmprt_nats_connection *gmprt_nats_connection_new(lua_State *L) {
  gmprt_runtime *rt = gmprt_lua_runtime(L);
  gmprt_chan *anchor = gmprt_chan_new(rt, 0);
  gmprt_nats_connection *self = anchor ? gmprt_nats_new(sizeof *self, abandon) : NULL;
  if (!self) {
    if (anchor)
      gmprt_release(anchor);
    return NULL;
  }
  self->owners = 1;
  self->rt = rt;
  self->anchor = anchor;
  pthread_mutex_init(&self->lock, NULL);
  pthread_mutex_init(&self->client_lock, NULL);
  pthread_cond_init(&self->wakes_writer, NULL);
  TAILQ_INIT(&self->unsent);
  TAILQ_INIT(&self->sent);
  TAILQ_INIT(&self->closers);
  return self;
}

static natsStatus start_writer(gmprt_nats_connection *self) {
  self->is_connected = true;
  self->max_payload = (size_t)natsConnection_GetMaxPayload(self->client);
  pthread_mutex_lock(&registry.lock);
  bool has_started = gmprt_nats_start_thread(run_writer, self);
  if (has_started) {
    self->owners++;
    LIST_INSERT_HEAD(&registry.connections, self, registered);
  }
  pthread_mutex_unlock(&registry.lock);
  return has_started ? NATS_OK : NATS_SYS_ERROR;
}

natsStatus gmprt_nats_open(gmprt_nats_connection *self) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  natsOptions *options = self->options;
  pthread_once(&once, prepare_for_exit);
  natsOptions_SetDisconnectedCB(options, on_change, self);
  natsOptions_SetReconnectedCB(options, on_change, self);
  natsOptions_SetClosedCB(options, on_change, self);
  natsOptions_SetErrorHandler(options, on_error, self);
  natsStatus status = natsInbox_Create(&self->inbox);
  if (status == NATS_OK)
    status = connect_new_client(self);
  if (status == NATS_OK)
    status = start_writer(self);
  if (status != NATS_OK)
    natsConnection_Close(self->client);
  return status;
}
