/* subscription.c: a subject's messages as a channel.
 *
 * The library's thread for the subscription checks each message and offers it to the channel. The
 * receiving heap decodes it.
 *
 * Invariants:
 *   - That thread never waits for the subscriber. What finds no room, in messages or in bytes, is
 *     dropped and counted.
 *   - No message, however bad, closes the channel.
 */
#include "client.h"

enum { DEFAULT_CAPACITY = 1 << 16, DEFAULT_BYTES = 64 << 20, MOST = 1 << 30 }; /* Of the options. */
enum { CHECK_BYTES = 1 << 20, CHECK_MESSAGES = 256 }; /* How often count_overflow asks. */
enum { PAGE_ROOM = 16 << 10, LARGE_MESSAGE = PAGE_ROOM / 8 };
enum { REPORTS_PER_SECOND = 20 };

#define LIMIT_TIME (60 * GMPRT_SECOND)

typedef struct page page;

typedef struct subscription {
  gmprt_nats_source source;
  gmprt_nats_format format;
  size_t capacity, max_bytes;
  char *group;               /* After the subject; or NULL. */
  natsSubscription *library; /* The writer's. */
  atomic_bool has_thread;    /* True until the delivering thread is done with its fields. */
  gmprt_link starting_link;  /* Under the lock of `starting`. */
  atomic_llong missed, rejected;
  atomic_size_t bytes_out; /* Of the messages that have left the channel. */
  char padding[GMPRT_CACHE_LINE];

  /* The delivering thread's. */
  page *page;
  size_t bytes_in, known_bytes_out;
  int64_t gap;                /* Missed since the last message that was not. */
  int64_t dropped_by_library; /* As far as it has been counted. */
  size_t unchecked;           /* What has been delivered since it was. */
  gmprt_time reports_until;
  int reports;

  char subject[];
} subscription;

/* Replying */

typedef struct requester {
  gmprt_nats_object object;
  gmprt_nats_connection *connection;
  gmprt_nats_format format;
  char subject[];
} requester;

static const gmprt_lua_type requester_type = GMPRT_NATS_HANDLE("gmp.nats.requester");

static void push_new_requester(lua_State *L, const subscription *owner, const char *subject) {
  size_t size = strlen(subject) + 1;
  requester *self =
      gmprt_nats_push_new(L, &requester_type, sizeof *self + size, owner->source.connection, free);
  self->connection = owner->source.connection;
  self->format = (gmprt_nats_format){owner->format.is_raw, self->connection->format.max_size};
  memcpy(self->subject, subject, size);
}

static int reply(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  lua_settop(L, 2);
  if (lua_getfield(L, 1, "requester") == LUA_TNIL)
    return gmprt_nats_fail(L, "not a request");
  requester *to = gmprt_nats_check(L, 3, &requester_type);
  return gmprt_nats_send(L, to->connection, to->subject, strlen(to->subject), 2, to->format, reply);
}

static const luaL_Reg message_methods[] = {{"reply", reply}, {NULL, NULL}};

/* Pages. Messages are copied into them one after another: to free each by itself, on another thread
 * than made it, would cost more than decoding it. */

struct page {
  subscription *owner;
  atomic_long unread; /* Counts down from 0. Sealing adds the messages, so it ends at 0 again. */
  char padding[GMPRT_CACHE_LINE];
  size_t used; /* This and `count` are the delivering thread's. */
  long count;
  uint64_t room[];
};

static page *new_page(subscription *owner, size_t room) {
  page *self = malloc(sizeof *self + room);
  if (self)
    *self = (page){.owner = gmprt_nats_retain(owner)};
  return self;
}

static void add_unread(page *self, long change) {
  if (atomic_fetch_add(&self->unread, change) == -change) {
    gmprt_nats_release(self->owner);
    free(self);
  }
}

static void seal(page *self) {
  if (self)
    add_unread(self, self->count);
}

/* A large message gets a page of its own. Returns NULL when out of memory. */
static page *page_for(subscription *self, size_t size) {
  if (size >= LARGE_MESSAGE)
    return new_page(self, size);
  if (!self->page || self->page->used + size > PAGE_ROOM) {
    seal(self->page);
    self->page = new_page(self, PAGE_ROOM);
  }
  return self->page;
}

/* Messages */

typedef struct message {
  gmprt_lua_wrapping wrapping;
  page *page;
  int64_t gap;
  uint32_t size, subject_size, reply_size;
  char bytes[]; /* The payload, the subject, and where to reply, with a terminator. */
} message;

static void push_message(lua_State *L, void *payload) {
  const message *self = payload;
  const subscription *owner = self->page->owner;
  const char *subject = self->bytes + self->size;
  __builtin_prefetch(subject + 3 * GMPRT_CACHE_LINE); /* The next ones, which another core wrote. */
  __builtin_prefetch(subject + 4 * GMPRT_CACHE_LINE);
  __builtin_prefetch(subject + 5 * GMPRT_CACHE_LINE);
  gmprt_nats_push_instance(L, message_methods, 2);
  lua_pushlstring(L, subject, self->subject_size);
  lua_setfield(L, -2, "subject");
  gmprt_nats_decode(L, owner->format.is_raw, self->bytes, self->size);
  lua_setfield(L, -2, "value");
  if (self->gap > 0) {
    lua_pushinteger(L, self->gap);
    lua_setfield(L, -2, "missed");
  }
  if (self->reply_size > 0) {
    push_new_requester(L, owner, subject + self->subject_size);
    lua_setfield(L, -2, "requester");
  }
}

static void release_message(void *payload) {
  message *self = payload;
  self->page->owner->bytes_out += (size_t)self->size + self->subject_size + self->reply_size;
  add_unread(self->page, -1);
}

static const gmprt_lua_type message_type = {"message", NULL, NULL, push_message, release_message};

/* Delivering */

/* Reports wait in memory for the main heap, so a flood of them is thinned out. */
static bool may_report(subscription *self) {
  if (gmprt_clock() >= self->reports_until) {
    self->reports_until = gmprt_nats_after(GMPRT_SECOND);
    self->reports = 0;
  }
  return self->reports < REPORTS_PER_SECOND && ++self->reports;
}

static void miss(subscription *self, int64_t count) {
  self->missed += count;
  if (self->gap == 0 && self->reports_until <= gmprt_clock() && may_report(self))
    gmprt_nats_report(self->source.connection,
                      "the subscriber to '%s' is too slow, and is missing messages: %lld so far",
                      self->subject, (long long)self->missed);
  self->gap += count;
}

/* An empty channel takes a message of any size. */
static bool has_room_for(subscription *self, size_t weight) {
  if (self->bytes_in - self->known_bytes_out + weight <= self->max_bytes)
    return true;
  self->known_bytes_out = self->bytes_out;
  size_t waiting = self->bytes_in - self->known_bytes_out;
  return waiting == 0 || waiting + weight <= self->max_bytes;
}

/* A message takes up its place in the page only if the channel takes it. */
static gmprt_status offer(subscription *self, const natsMsg *original) {
  const char *subject = natsMsg_GetSubject(original), *reply_to = natsMsg_GetReply(original);
  const char *bytes = natsMsg_GetData(original);
  size_t size = (size_t)natsMsg_GetDataLength(original), subject_size = strlen(subject);
  size_t reply_size = reply_to ? strlen(reply_to) : 0, weight = size + subject_size + reply_size;
  size_t whole = (sizeof(message) + weight + sizeof(uint64_t)) & -sizeof(uint64_t);
  page *home = has_room_for(self, weight) ? page_for(self, whole) : NULL;
  if (!home)
    return GMPRT_NOMEM;
  message *copy = (message *)((char *)home->room + home->used);
  *copy = (message){.page = home, self->gap, size, subject_size, reply_size};
  if (size > 0)
    memcpy(copy->bytes, bytes, size);
  memcpy(copy->bytes + size, subject, subject_size);
  memcpy(copy->bytes + size + subject_size, reply_to ? reply_to : "", reply_size + 1);
  gmprt_value value = gmprt_lua_wrap_object(&message_type, &copy->wrapping);
  gmprt_status status = gmprt_chan_send(self->source.chan, value, GMPRT_NOWAIT);
  if (status == GMPRT_OK) {
    home->used += whole;
    home->count++;
    self->bytes_in += weight;
  }
  if (home != self->page)
    seal(home);
  return status;
}

/* The library has a bounded queue of its own, which overflows only if this thread is starved.
 * Asking takes a lock, so it is done now and then: an overflow has a full queue still to come. */
static void count_overflow(subscription *self, natsSubscription *library, const natsMsg *original) {
  int64_t dropped = 0;
  self->unchecked += (size_t)natsMsg_GetDataLength(original) + CHECK_BYTES / CHECK_MESSAGES;
  if (self->unchecked < CHECK_BYTES)
    return;
  self->unchecked = 0;
  natsSubscription_GetDropped(library, &dropped);
  if (dropped > self->dropped_by_library) {
    miss(self, dropped - self->dropped_by_library);
    self->dropped_by_library = dropped;
  }
}

/* The library starts a subscription's thread before it can be asked to call end_delivery, and
 * refuses that if the connection has closed in between. Nothing then tells when the thread ends, so
 * it must never use the closure. Hence it waits for the outcome before its first delivery. */

static struct {
  gmprt_thread_mutex lock;
  gmprt_thread_cond changed;
  gmprt_link list; /* The subscriptions whose outcome is open. */
} starting = {GMPRT_THREAD_MUTEX_INIT, GMPRT_THREAD_COND_INIT, {&starting.list, &starting.list}};

static _Thread_local const natsSubscription *admitted;

static void set_starting(subscription *self, bool is_starting) {
  gmprt_thread_lock(&starting.lock);
  if (is_starting)
    gmprt_list_append(&starting.list, &self->starting_link);
  else
    gmprt_list_remove(&self->starting_link);
  gmprt_thread_broadcast(&starting.changed);
  gmprt_thread_unlock(&starting.lock);
}

/* The closure may have been freed, so this only compares its address. */
static bool is_starting(const void *closure) {
  gmprt_list_each(link, &starting.list) {
    if (gmprt_container_of(link, subscription, starting_link) == closure)
      return true;
  }
  return false;
}

/* A subscription that is still open was open when end_delivery was asked for. */
static bool admit(natsSubscription *library, const void *closure) {
  gmprt_thread_lock(&starting.lock);
  while (is_starting(closure))
    gmprt_thread_wait(&starting.changed, &starting.lock, GMPRT_NEVER);
  gmprt_thread_unlock(&starting.lock);
  admitted = natsSubscription_IsValid(library) ? library : NULL;
  return admitted != NULL;
}

static void deliver(natsConnection *client, natsSubscription *library, natsMsg *original,
                    void *closure) {
  subscription *self = closure;
  (void)client;
  if (admitted != library && !admit(library, closure)) {
    natsMsg_Destroy(original);
    return;
  }
  count_overflow(self, library, original);
  int size = natsMsg_GetDataLength(original);
  const char *flaw = gmprt_nats_find_flaw(self->format, natsMsg_GetData(original), (size_t)size);
  if (flaw) {
    self->rejected++;
    if (may_report(self))
      gmprt_nats_report(self->source.connection, "skipped a message of %d bytes on '%.200s': %s",
                        size, natsMsg_GetSubject(original), flaw);
  } else {
    gmprt_status status = offer(self, original);
    if (status == GMPRT_OK)
      self->gap = 0;
    else if (status != GMPRT_CLOSED)
      miss(self, 1);
  }
  natsMsg_Destroy(original);
}

/* Starting and stopping, on the writer. The delivering thread has a reference to the channel. */

static void end_delivery(void *closure) {
  subscription *self = closure;
  admitted = NULL;
  seal(self->page);
  self->page = NULL;
  self->dropped_by_library = 0;
  self->has_thread = false;
  gmprt_release(self->source.chan);
}

static natsStatus listen_to(subscription *self, natsConnection *client) {
  gmprt_retain(self->source.chan);
  self->has_thread = true;
  set_starting(self, true);
  natsStatus status =
      self->group ? natsConnection_QueueSubscribe(&self->library, client, self->subject,
                                                  self->group, deliver, self)
                  : natsConnection_Subscribe(&self->library, client, self->subject, deliver, self);
  if (status == NATS_OK)
    status = natsSubscription_SetOnCompleteCB(self->library, end_delivery, self);
  set_starting(self, false);
  if (status != NATS_OK) {
    end_delivery(self);
    return status;
  }
  return natsSubscription_SetPendingLimits(
      self->library, self->capacity > DEFAULT_CAPACITY ? (int)self->capacity : DEFAULT_CAPACITY,
      self->max_bytes > DEFAULT_BYTES ? (int)self->max_bytes : DEFAULT_BYTES);
}

/* The server quotes the subject with backslash escapes, and the library may cut the text short. */
static bool forbids(const char *complaint, const char *subject) {
  static const char opening[] = "Permissions Violation for Subscription to \"";
  if (strncmp(complaint, opening, sizeof opening - 1) != 0)
    return false;
  const char *quoted = complaint + sizeof opening - 1;
  return strncmp(quoted, subject, strcspn(quoted, "\"\\")) == 0;
}

/* Returns why it failed, or an empty text. A flush that is cut off changes nothing: the library
 * subscribes again whenever it reconnects. */
static gmprt_nats_reason ask_server(subscription *self) {
  gmprt_nats_connection *connection = self->source.connection;
  natsConnection *client = connection->library.client;
  gmprt_nats_reason reason = {""};
  const char *complaint;
  /* The library keeps the server's last complaint until it reconnects, and has no call to clear it.
   * An old one about the same subject would refuse a subscription that has since been allowed. */
  if (natsConnection_GetLastError(client, &complaint) == NATS_NOT_PERMITTED)
    *(char *)complaint = '\0';
  natsStatus status = listen_to(self, client);
  if (status == NATS_OK)
    natsConnection_FlushTimeout(client, gmprt_nats_milliseconds(connection->timeout));
  else
    reason = gmprt_nats_explain(status);
  if (gmprt_nats_notice_overflow(connection)) {
    connection->library.most_subscriptions = gmprt_nats_count_sources(connection);
    connection->library.limit_expiry = gmprt_nats_after(LIMIT_TIME);
    return (gmprt_nats_reason){GMPRT_NATS_NO_ROOM};
  }
  natsConnection_GetLastError(client, &complaint);
  if (forbids(complaint, self->subject))
    (void)snprintf(reason.text, sizeof reason.text, "%s", complaint);
  return reason;
}

/* The old client has closed, so its delivering thread is about to end. */
void gmprt_nats_resubscribe(gmprt_nats_source *source) {
  subscription *self = (subscription *)source;
  source->client = source->connection->library.client;
  while (self->has_thread)
    nats_Sleep(1);
  natsSubscription_Destroy(self->library);
  self->library = NULL;
  gmprt_nats_reason reason = ask_server(self);
  if (!*reason.text)
    return;
  gmprt_nats_report(self->source.connection, "the subscription to '%s' has ended: %s",
                    self->subject, reason.text);
  gmprt_nats_stop_source(&self->source);
}

static natsStatus start(gmprt_nats_connection *connection, gmprt_nats_order *order) {
  subscription *self = (subscription *)order->source;
  gmprt_value result;
  if (!self->source.is_running)
    return NATS_CONNECTION_CLOSED;
  /* To be refused by the server costs a reconnection, so a limit that is known is applied here. */
  bool is_at_limit = gmprt_clock() < connection->library.limit_expiry &&
                     gmprt_nats_count_sources(connection) >= connection->library.most_subscriptions;
  gmprt_nats_reason reason =
      is_at_limit ? (gmprt_nats_reason){GMPRT_NATS_NO_ROOM} : ask_server(self);
  if (*reason.text) {
    gmprt_nats_refuse(order->id, reason.text);
    return NATS_OK;
  }
  self->source.client = connection->library.client;
  gmprt_retain(self->source.chan);
  if (gmprt_nats_make_chan_value(self->source.chan, &result) != GMPRT_OK)
    return NATS_NO_MEMORY;
  gmprt_nats_complete(order->id, result);
  return NATS_OK;
}

static void unsubscribe(const gmprt_nats_record *record) {
  subscription *self = record->argument;
  natsSubscription_Destroy(self->library);
  gmprt_release(self->source.chan);
}

/* The record keeps the channel, and so the subscription, for a `start` that is under way. */
static void stop(void *source) {
  subscription *self = source;
  gmprt_retain(self->source.chan);
  gmprt_nats_post(self->source.connection, (gmprt_nats_record){unsubscribe, .argument = self});
}

/* The Lua functions */

static gmprt_lua_chan_type chan_type;

static int close_subscription(lua_State *L) {
  gmprt_nats_stop_source(gmprt_nats_check_source(L, &chan_type));
  return 0;
}

static int missed(lua_State *L) {
  subscription *self = gmprt_nats_check_source(L, &chan_type);
  lua_pushinteger(L, self->missed);
  lua_pushinteger(L, self->rejected);
  return 2;
}

static const luaL_Reg chan_methods[] = {{"close", close_subscription},
                                        {"__close", close_subscription},
                                        {"missed", missed},
                                        {NULL, NULL}};
static gmprt_lua_chan_type chan_type = {"gmp.nats.subscription", chan_methods, sizeof(void *),
                                        gmprt_nats_clean_source, NULL};

int gmprt_nats_subscribe(lua_State *L) {
  static const char *const names[] = {"group", "capacity", "max_bytes", "raw", "max_size", NULL};
  gmprt_nats_connection *connection = gmprt_nats_check(L, 1, &gmprt_nats_connection_type);
  lua_settop(L, 3);
  size_t subject_size, group_size = 0;
  const char *subject = gmprt_nats_check_subject(L, 2, true, &subject_size);
  gmprt_lua_check_options(L, 3, names);
  gmprt_nats_format format = gmprt_nats_format_options(L, 3, connection->format);
  size_t capacity = (size_t)gmprt_lua_option_count(L, 3, "capacity", MOST, DEFAULT_CAPACITY);
  size_t max_bytes = (size_t)gmprt_lua_option_count(L, 3, "max_bytes", MOST, DEFAULT_BYTES);
  const char *group = gmprt_nats_string_option(L, 3, "group");
  if (group) {
    lua_replace(L, 3);
    gmprt_nats_check_subject(L, 3, false, &group_size);
  }
  subscription *self =
      gmprt_nats_push_source(L, connection, &chan_type, capacity,
                             sizeof *self + subject_size + group_size + 2, stop, free);
  self->format = format;
  self->capacity = capacity;
  self->max_bytes = max_bytes;
  memcpy(self->subject, subject, subject_size);
  self->group = group ? memcpy(self->subject + subject_size + 1, group, group_size) : NULL;
  gmprt_nats_order order = {start, .source = &self->source};
  return gmprt_nats_await(L, connection, order, connection->timeout);
}

void gmprt_nats_define_messages(lua_State *L) {
  gmprt_nats_define(L, &requester_type, NULL);
  gmprt_nats_define_class(L, "Message", message_methods);
}
