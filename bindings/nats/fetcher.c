/* fetcher.c: the thread that fills a queue's channel with deliveries, which Lua calls jobs.
 *
 * A delivery is waiting from when it is fetched until a heap receives it or the channel drops it.
 *
 * Invariants:
 *   - The thread asks for no more than the channel has room for.
 *   - A waiting delivery does not run out of time. While the channel is in use its ack_wait is
 *     restarted; otherwise it is given back. So is one that is dropped.
 *   - Deliveries are given back only between fetches, so never to an ending request of our own.
 *   - One that cannot be decoded is set aside, and never reaches the channel.
 *   - A refusal that the thread cannot adapt to is reported, and it goes on asking.
 */
#include "queue.h"

#define FETCH_TIME GMPRT_SECOND
#define PAUSE_TIME (100 * GMPRT_MILLISECOND)
#define LEAST_PERIOD (20 * GMPRT_MILLISECOND)

enum { MOST_SET_ASIDE_ATTEMPTS = 5 };

typedef struct fetcher {
  gmprt_nats_source source;
  gmprt_nats_settings settings;
  natsSubscription *library;   /* The thread's. The writer drains it once the source has stopped. */
  _Atomic gmprt_time last_use; /* When Lua last received or answered a delivery. */
  gmprt_nats_reason last_report; /* The thread's. What it has reported since a fetch succeeded. */

  gmprt_thread_mutex lock;
  gmprt_thread_cond has_room;
  gmprt_link waiting, dropped; /* The second has a reference to each. */
  size_t waiting_count;
  bool is_fetching, has_ended;
} fetcher;

typedef struct delivery {
  gmprt_nats_object object;
  fetcher *fetcher;
  natsMsg *message;
  lua_Integer attempt;
  atomic_bool is_received, is_settled;
  _Atomic gmprt_time started; /* When its ack_wait last began. */
  gmprt_link link;            /* The fetcher's lock. */
} delivery;

/* Answering the server, through the writer. A record's number is one of these, or a delay in ms. */

enum { ACK = -1, TOUCH = -2, TERMINATE = -3, RETRY_NOW = 0 };

/* natsMsg_Ack and its kin would use the client that fetched it, which may have been replaced. */
static void perform_answer(const gmprt_nats_record *record) {
  delivery *self = record->argument;
  gmprt_nats_connection *connection = self->fetcher->source.connection;
  static const char *const words[] = {
      [-RETRY_NOW] = "-NAK", [-ACK] = "+ACK", [-TOUCH] = "+WPI", [-TERMINATE] = "+TERM"};
  char delay[48];
  if (record->number > 0)
    (void)snprintf(delay, sizeof delay, "-NAK {\"delay\":%" PRId64 "}",
                   record->number * GMPRT_MILLISECOND);
  gmprt_thread_lock(&connection->library.lock);
  natsConnection_PublishString(connection->library.client, natsMsg_GetReply(self->message),
                               record->number > 0 ? delay : words[-record->number]);
  gmprt_thread_unlock(&connection->library.lock);
  gmprt_nats_release(self);
}

/* Only a delivery's first final answer counts. */
static void answer(delivery *self, int64_t what) {
  if (what == TOUCH ? self->is_settled : atomic_exchange(&self->is_settled, true))
    return;
  if (what == TOUCH)
    self->started = gmprt_clock();
  gmprt_nats_post(self->fetcher->source.connection,
                  (gmprt_nats_record){perform_answer, gmprt_nats_retain(self), .number = what});
}

/* Deliveries in Lua: tables, with a handle under "receipt". */

static const gmprt_lua_type receipt_type = GMPRT_NATS_HANDLE("gmp.nats.receipt");

static int answer_from_lua(lua_State *L, int64_t what) {
  luaL_argexpected(L, lua_istable(L, 1) && lua_getfield(L, 1, "receipt") == LUA_TUSERDATA, 1,
                   "job");
  delivery *self = gmprt_nats_check(L, -1, &receipt_type);
  if (self->fetcher->source.connection->is_closing)
    return gmprt_nats_fail(L, "closed");
  self->fetcher->last_use = gmprt_clock();
  answer(self, what);
  lua_pushboolean(L, true);
  return 1;
}

static int ack(lua_State *L) { return answer_from_lua(L, ACK); }
static int touch(lua_State *L) { return answer_from_lua(L, TOUCH); }

static int retry(lua_State *L) {
  gmprt_time delay = luaL_opt(L, gmprt_lua_check_duration, 2, 0);
  return answer_from_lua(L, delay > 0 ? gmprt_nats_milliseconds(delay) : RETRY_NOW);
}

static const luaL_Reg delivery_methods[] = {
    {"ack", ack}, {"retry", retry}, {"touch", touch}, {NULL, NULL}};

void gmprt_nats_define_jobs(lua_State *L) {
  gmprt_nats_define(L, &receipt_type, NULL);
  gmprt_nats_define_class(L, "Job", delivery_methods);
}

/* Deliveries in the channel */

static void push_delivery(lua_State *L, void *payload) {
  delivery *self = payload;
  const gmprt_nats_settings *settings = &self->fetcher->settings;
  gmprt_nats_push_instance(L, delivery_methods, 3);
  gmprt_nats_decode(L, settings->format.is_raw, natsMsg_GetData(self->message),
                    (size_t)natsMsg_GetDataLength(self->message));
  lua_setfield(L, -2, "value");
  lua_pushinteger(L, self->attempt);
  lua_setfield(L, -2, "attempt");
  gmprt_nats_push(L, self);
  lua_setfield(L, -2, "receipt");
  self->is_received = true;
  gmprt_time now = gmprt_clock();
  self->fetcher->last_use = now;
  if (now - self->started > settings->ack_wait / 10)
    answer(self, TOUCH);
}

/* It waits for half the channel, so that it can fetch in batches while Lua uses the rest. */
static bool should_fetch(const fetcher *self) {
  return self->waiting_count <= self->settings.prefetch / 2;
}

static void stop_waiting(void *payload) {
  delivery *self = payload;
  fetcher *owner = self->fetcher;
  gmprt_thread_lock(&owner->lock);
  gmprt_list_remove(&self->link);
  owner->waiting_count--;
  if (!self->is_received && owner->has_ended) {
    answer(self, RETRY_NOW);
  } else if (!self->is_received) {
    gmprt_nats_retain(self);
    gmprt_list_append(&owner->dropped, &self->link);
  }
  if (should_fetch(owner))
    gmprt_thread_signal(&owner->has_room);
  gmprt_thread_unlock(&owner->lock);
  gmprt_nats_release(self);
}

static const gmprt_lua_type delivery_type = {"job", NULL, NULL, push_delivery, stop_waiting};

static void destroy_delivery(void *self) {
  natsMsg_Destroy(((delivery *)self)->message);
  free(self);
}

/* Takes the message. Without memory it returns NULL, and the server sends it again later. */
static delivery *new_delivery(fetcher *owner, natsMsg *message) {
  jsMsgMetaData *metadata = NULL;
  delivery *self = gmprt_nats_new(&receipt_type, sizeof *self, owner, destroy_delivery);
  if (!self) {
    natsMsg_Destroy(message);
    return NULL;
  }
  self->fetcher = owner;
  self->message = message;
  self->started = gmprt_clock();
  self->attempt = natsMsg_GetMetaData(&metadata, message) ? 1 : (lua_Integer)metadata->NumDelivered;
  jsMsgMetaData_Destroy(metadata);
  return self;
}

/* If it cannot be copied, it is tried again a few times, and then dropped. */
static void set_aside(fetcher *self, delivery *bad, const char *flaw) {
  gmprt_nats_connection *connection = self->source.connection;
  gmprt_nats_settings settings = self->settings;
  gmprt_nats_attempt attempt = {connection, &settings, .message = bad->message};
  natsStatus status = gmprt_nats_retry(gmprt_nats_set_aside, &attempt, connection->timeout);
  const char *name = settings.names.queue;
  if (status == NATS_OK) {
    gmprt_nats_report(connection, "moved a job from the queue '%s' to '%s.rejected': %s", name,
                      name, flaw);
  } else if (bad->attempt < MOST_SET_ASIDE_ATTEMPTS) {
    answer(bad, gmprt_nats_milliseconds(GMPRT_SECOND));
  } else {
    gmprt_nats_report(connection, "dropped a job of the queue '%s' (%s), as it cannot be moved: %s",
                      name, flaw, gmprt_nats_explain(status).text);
  }
  answer(bad, TERMINATE);
  gmprt_nats_release(bad);
}

static void offer(fetcher *self, delivery *fetched) {
  gmprt_value value;
  const char *flaw = gmprt_nats_find_flaw(self->settings.format, natsMsg_GetData(fetched->message),
                                          (size_t)natsMsg_GetDataLength(fetched->message));
  if (flaw) {
    set_aside(self, fetched, flaw);
    return;
  }
  gmprt_thread_lock(&self->lock);
  gmprt_list_append(&self->waiting, &fetched->link);
  self->waiting_count++;
  gmprt_thread_unlock(&self->lock);
  if (gmprt_lua_make_object(&delivery_type, fetched, &value) != GMPRT_OK)
    return;
  gmprt_status status = gmprt_chan_send(self->source.chan, value, GMPRT_NOWAIT);
  if (status != GMPRT_OK)
    gmprt_lua_discard(value);
  if (status == GMPRT_CLOSED) /* By lua_close, perhaps. */
    gmprt_nats_stop_source(&self->source);
}

static void empty_channel(fetcher *self) {
  for (gmprt_value value; gmprt_chan_recv(self->source.chan, &value, GMPRT_NOWAIT) == GMPRT_OK;)
    gmprt_lua_discard(value);
}

static void give_back(fetcher *self, bool is_last_time) {
  gmprt_thread_lock(&self->lock);
  self->has_ended = is_last_time;
  for (gmprt_link *link = self->dropped.next, *next; link != &self->dropped; link = next) {
    next = link->next;
    delivery *each = gmprt_container_of(link, delivery, link);
    gmprt_list_remove(link);
    answer(each, RETRY_NOW);
    gmprt_nats_release(each); /* The thread's own reference keeps the fetcher alive. */
  }
  gmprt_thread_unlock(&self->lock);
}

/* The thread */

static gmprt_time period_of(const fetcher *self) {
  gmprt_time period = gmprt_earlier(self->settings.ack_wait / 4, FETCH_TIME);
  return period > LEAST_PERIOD ? period : LEAST_PERIOD;
}

static void renew_waiting(fetcher *self) {
  gmprt_time now = gmprt_clock(), ack_wait = self->settings.ack_wait;
  bool is_alive = now - self->last_use < ack_wait;
  gmprt_thread_lock(&self->lock);
  bool is_stale =
      self->waiting_count > 0 &&
      now - gmprt_container_of(self->waiting.next, delivery, link)->started > ack_wait / 2;
  if (is_stale && is_alive)
    gmprt_list_each(link, &self->waiting) {
      answer(gmprt_container_of(link, delivery, link), TOUCH);
    }
  gmprt_thread_unlock(&self->lock);
  if (is_stale && !is_alive)
    empty_channel(self);
  if (self->source.is_running)
    give_back(self, false);
}

/* Returns how many deliveries to fetch, which is 0 if it should check on the waiting ones first. */
static size_t wait_for_room(fetcher *self) {
  gmprt_thread_lock(&self->lock);
  if (self->source.is_running && !should_fetch(self))
    gmprt_thread_wait(&self->has_room, &self->lock, gmprt_nats_after(period_of(self)));
  self->is_fetching = self->source.is_running && should_fetch(self);
  size_t room = self->is_fetching ? self->settings.prefetch - self->waiting_count : 0;
  gmprt_thread_unlock(&self->lock);
  return room;
}

static int64_t within(int64_t wanted, int64_t limit) {
  return limit > 0 && limit < wanted ? limit : wanted;
}

/* With NoWait and Expires together, the server waits for the first delivery, and then sends what it
 * has. Deliveries that came late for an earlier request are taken singly: nats.c 3.4 miscounts a
 * batch that starts with them. */
static natsStatus fetch(fetcher *self, size_t room, gmprt_time duration) {
  natsMsgList list;
  int late = 0;
  natsSubscription_GetPending(self->library, &late, NULL);
  int batch = late > 0 ? 1 : (int)within((int64_t)room, self->settings.max_batch);
  jsFetchRequest request = {.Batch = batch, .Expires = duration, .NoWait = true};
  /* The request is almost always in the library's buffer by the time that the writer has woken. */
  gmprt_nats_wake(self->source.connection, true);
  natsStatus status = natsSubscription_FetchRequest(&list, self->library, &request);
  gmprt_thread_lock(&self->lock);
  self->is_fetching = false;
  gmprt_thread_unlock(&self->lock);
  for (int i = 0; i < list.Count; i++) {
    delivery *fetched = new_delivery(self, list.Msgs[i]);
    list.Msgs[i] = NULL;
    if (fetched)
      offer(self, fetched);
  }
  natsMsgList_Destroy(&list);
  return status;
}

static natsStatus subscribe(gmprt_nats_attempt *attempt) {
  fetcher *self = gmprt_container_of(attempt->settings, fetcher, settings);
  jsSubOptions options;
  jsSubOptions_Init(&options);
  options.Stream = self->settings.names.stream;
  options.Consumer = GMPRT_NATS_CONSUMER;
  return js_PullSubscribe(&self->library, attempt->jetstream, NULL, GMPRT_NATS_CONSUMER,
                          &(jsOptions){.Wait = FETCH_TIME / GMPRT_MILLISECOND}, &options, NULL);
}

static void report_once(fetcher *self, const char *problem, const char *cause) {
  gmprt_nats_reason report;
  (void)snprintf(report.text, sizeof report.text, "%s%.200s", problem, cause);
  if (strcmp(report.text, self->last_report.text) != 0)
    gmprt_nats_report(self->source.connection, "the queue '%s' %s", self->settings.names.queue,
                      report.text);
  self->last_report = report;
}

/* The server ends a request with these when another node is about to take over. */
static bool is_refusal(natsStatus status, const char *reason) {
  return status == NATS_ERR && strcmp(reason, "Leadership Change") != 0 &&
         strcmp(reason, "Server Shutdown") != 0;
}

/* Finds out why a fetch failed. A request to a missing consumer may get no answer at all. */
static void recover(fetcher *self, natsStatus failure) {
  gmprt_nats_settings *settings = &self->settings;
  int64_t max_batch = settings->max_batch, max_expires = settings->max_expires;
  gmprt_nats_reason reason = gmprt_nats_explain(failure);
  gmprt_nats_attempt attempt = {self->source.connection, .settings = settings};
  natsStatus status = gmprt_nats_retry(gmprt_nats_check_consumer, &attempt, 2 * PAUSE_TIME);
  bool has_adapted = max_batch != settings->max_batch || max_expires != settings->max_expires;
  if (status == NATS_NOT_FOUND)
    report_once(self, "has been deleted", "");
  else if (status == NATS_OK && attempt.result)
    report_once(self, "had lost its consumer, which has been created again", "");
  else if (status == NATS_ERR && !gmprt_nats_is_transient(status, attempt.code))
    report_once(self, "gives no jobs: ", gmprt_nats_explain(status).text);
  else if (status == NATS_OK && !has_adapted && is_refusal(failure, reason.text))
    report_once(self, "gives no jobs: ", reason.text);
}

/* The pause also lets a request that the server has not ended yet run out before the next one. */
static void fetch_once(fetcher *self) {
  renew_waiting(self);
  size_t room = self->library ? wait_for_room(self) : 0;
  if (self->library && room == 0)
    return;
  gmprt_time duration = within(period_of(self), self->settings.max_expires);
  gmprt_time expiry = gmprt_nats_after(duration - GMPRT_MILLISECOND);
  gmprt_nats_attempt attempt = {self->source.connection, .settings = &self->settings};
  natsStatus status =
      self->library ? fetch(self, room, duration) : gmprt_nats_retry(subscribe, &attempt, 0);
  if (status == NATS_OK || (status == NATS_TIMEOUT && gmprt_clock() < expiry)) {
    self->last_report.text[0] = '\0';
    return;
  }
  if (self->source.is_running)
    recover(self, status);
  /* A subscription ends with its client. If the source runs, no interrupt has been posted for it.
   */
  if (!natsSubscription_IsValid(self->library) && self->source.is_running) {
    natsSubscription_Destroy(self->library);
    self->library = NULL;
  }
  gmprt_thread_lock(&self->lock);
  if (self->source.is_running)
    gmprt_thread_wait(&self->has_room, &self->lock, gmprt_nats_after(PAUSE_TIME));
  gmprt_thread_unlock(&self->lock);
}

/* nats-server 2.9 holds a delivery for a whole ack_wait if it is given back while the only request
 * is one that nobody listens to. Asking about the consumer makes the server forget those. */
static natsStatus withdraw_request(gmprt_nats_attempt *attempt) {
  jsConsumerInfo *info = NULL;
  js_GetConsumerInfo(&info, attempt->jetstream, attempt->settings->names.stream,
                     GMPRT_NATS_CONSUMER, &attempt->options, NULL);
  jsConsumerInfo_Destroy(info);
  return NATS_OK;
}

static void *run(void *argument) {
  fetcher *self = argument;
  while (self->source.is_running)
    fetch_once(self);
  empty_channel(self);
  gmprt_nats_attempt attempt = {self->source.connection, .settings = &self->settings};
  if (self->source.connection->is_connected)
    gmprt_nats_retry(withdraw_request, &attempt, FETCH_TIME / 2);
  give_back(self, true);
  gmprt_nats_count_fetchers(self->source.connection, -1);
  gmprt_release(self->source.chan);
  return NULL;
}

/* Stopping. A drain ends a fetch only once the deliveries that are on their way have arrived. */

static void interrupt(const gmprt_nats_record *record) {
  fetcher *self = record->argument;
  natsSubscription_DrainTimeout(self->library, gmprt_nats_milliseconds(FETCH_TIME));
  gmprt_nats_release(self);
}

static void stop(void *source) {
  fetcher *self = source;
  gmprt_thread_lock(&self->lock);
  if (self->is_fetching)
    gmprt_nats_post(self->source.connection,
                    (gmprt_nats_record){interrupt, .argument = gmprt_nats_retain(self)});
  gmprt_thread_signal(&self->has_room);
  gmprt_thread_unlock(&self->lock);
  empty_channel(self);
}

static void unsubscribe(const gmprt_nats_record *record) {
  natsSubscription_Destroy(record->argument);
}

static void destroy(void *source) {
  fetcher *self = source;
  if (self->library)
    gmprt_nats_post(self->source.connection,
                    (gmprt_nats_record){unsubscribe, .argument = self->library});
  gmprt_thread_cond_destroy(&self->has_room, &self->lock);
  free(self);
}

static gmprt_lua_chan_type chan_type;

static int close_chan(lua_State *L) {
  gmprt_nats_stop_source(gmprt_nats_check_source(L, &chan_type));
  return 0;
}

static const luaL_Reg chan_methods[] = {
    {"close", close_chan}, {"__close", close_chan}, {NULL, NULL}};
static gmprt_lua_chan_type chan_type = {"gmp.nats.jobs", chan_methods, sizeof(void *),
                                        gmprt_nats_clean_source, NULL};

gmprt_chan *gmprt_nats_push_fetcher(lua_State *L, gmprt_nats_connection *connection,
                                    const gmprt_nats_settings *settings) {
  fetcher *self = gmprt_nats_push_source(L, connection, &chan_type, settings->prefetch,
                                         sizeof *self, stop, destroy);
  self->settings = *settings;
  self->last_use = gmprt_clock();
  self->lock = (gmprt_thread_mutex)GMPRT_THREAD_MUTEX_INIT;
  self->has_room = (gmprt_thread_cond)GMPRT_THREAD_COND_INIT;
  gmprt_list_init(&self->waiting);
  gmprt_list_init(&self->dropped);
  return self->source.chan;
}

/* The thread has a reference to the channel, and so to the fetcher. */
bool gmprt_nats_start_fetcher(gmprt_chan *chan) {
  gmprt_nats_source *source = gmprt_nats_source_of(chan);
  gmprt_nats_count_fetchers(source->connection, 1);
  gmprt_retain(chan);
  bool is_open = gmprt_nats_start_source(source);
  if (is_open && gmprt_thread_start(NULL, 0, run, source))
    return true;
  gmprt_nats_stop_source(source);
  gmprt_nats_count_fetchers(source->connection, -1);
  gmprt_release(chan);
  return !is_open;
}
