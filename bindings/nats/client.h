/* client.h: what the parts of the rock gmp-nats share. It calls gmp only through gmprt_lua.h.
 *
 * Almost any call of nats.c may block on a lock that is held while it writes or reconnects. So a
 * heap never makes one on an open connection. It posts a record to the connection's outbox, starts
 * a call, or uses gmprt_lua_run_job; and the connection's writer thread takes the first two to the
 * library.
 *
 * Lock order: the registry, a queue, a fetcher, a connection's library, the calls, a connection.
 */
#ifndef GMPRT_NATS_CLIENT_H
#define GMPRT_NATS_CLIENT_H

#include <gmprt_lua.h>
#include <nats/nats.h>

#include "base/buffer.h"
#include "base/list.h"
#include "base/refcount.h"
#include "platform/thread.h"

#define GMPRT_NATS_MODULE "gmp.nats"
#define GMPRT_NATS_MAX_DEPTH 100 /* Of tables in a message. */
#define GMPRT_NATS_TOKEN_SIZE 64
#define GMPRT_NATS_NO_ROOM "maximum subscriptions exceeded" /* In the server's words. */
#define GMPRT_NATS_DIAL_TIME (2 * GMPRT_SECOND) /* The longest wait for one server to answer. */

typedef struct gmprt_nats_connection gmprt_nats_connection;

/* base.c: counted objects, their handles, and error messages */

typedef struct gmprt_nats_object {
  gmprt_refcount references;
  const gmprt_lua_type *type;       /* Of its handles; or NULL. */
  struct gmprt_nats_object *parent; /* What it keeps alive until it has been destroyed; or NULL. */
  void (*destroy)(void *object);    /* Frees it. Called on any thread. Must not block. */
} gmprt_nats_object;

/* Zeroed, with one reference; or NULL. It begins with a gmprt_nats_object. */
void *gmprt_nats_new(const gmprt_lua_type *type, size_t size, void *parent,
                     void (*destroy)(void *object));
void *gmprt_nats_retain(void *object);
void gmprt_nats_release(void *object); /* NULL is fine. */

/* A handle is a userdata that begins with one reference to an object, and may cross heaps. */
#define GMPRT_NATS_HANDLE(name)                                                                    \
  { name, GMPRT_NATS_MODULE, gmprt_nats_pack, gmprt_nats_push, gmprt_nats_release }
void *gmprt_nats_pack(lua_State *L, int index);
void gmprt_nats_push(lua_State *L, void *object);
void gmprt_nats_define(lua_State *L, const gmprt_lua_type *type, const luaL_Reg *methods);

/* Pushes a handle to a new object, and returns the object. */
void *gmprt_nats_push_new(lua_State *L, const gmprt_lua_type *type, size_t size, void *parent,
                          void (*destroy)(void *object));
void *gmprt_nats_check(lua_State *L, int index, const gmprt_lua_type *type);

/* Messages and jobs are tables. A class is their metatable, and a field of the module, on top of
 * the stack, so that it crosses heaps by name. */
void gmprt_nats_define_class(lua_State *L, const char *name, const luaL_Reg *methods);

/* Pushes a table of a class, after loading the module if this heap has not. */
void gmprt_nats_push_instance(lua_State *L, const luaL_Reg *methods, int fields);

__attribute__((visibility("default"))) int luaopen_gmp_nats(lua_State *L);

/* A deadline in real time, whatever gmp's clock does. */
static inline gmprt_time gmprt_nats_after(gmprt_time duration) {
  return gmprt_time_add(gmprt_clock(), duration);
}

int64_t gmprt_nats_milliseconds(gmprt_time duration); /* At least 1, as the library wants. */

/* Ignores the case of `text`. `prefix` is in lower case. */
bool gmprt_nats_starts_with(const char *text, const char *prefix);

typedef struct gmprt_nats_reason {
  char text[256];
} gmprt_nats_reason;

/* Call it on the thread that got `status`, before the library is used again. */
gmprt_nats_reason gmprt_nats_explain(natsStatus status);

/* Pushes nil and the reason, and returns 2. */
int gmprt_nats_fail(lua_State *L, const char *reason);
_Noreturn void gmprt_nats_raise_no_memory(lua_State *L);

__attribute__((format(printf, 2, 3))) void gmprt_nats_report(gmprt_nats_connection *connection,
                                                             const char *format, ...);

/* encode.c and decode.c: Lua values as MessagePack, which docs/clustering.md specifies. Queues
 * outlive programs, so bytes that one release accepts mean the same in every later one. */

typedef struct gmprt_nats_format {
  bool is_raw; /* A message is a string's own bytes. */
  size_t max_size;
} gmprt_nats_format;

typedef struct gmprt_nats_payload {
  const char *bytes; /* In `room`, in `spill`, or in a Lua string. */
  size_t size;
  char *spill; /* The caller frees it. */
  char room[512];
} gmprt_nats_payload;

/* Encodes the argument at `index`. Raises, with nothing to free, if it cannot travel. */
void gmprt_nats_encode(lua_State *L, int index, gmprt_nats_format format, gmprt_nats_payload *out);

/* Returns why the bytes are not acceptable, or NULL. Allocates nothing. */
const char *gmprt_nats_find_flaw(gmprt_nats_format format, const char *bytes, size_t size);

/* Pushes the value of bytes that have no flaw. */
void gmprt_nats_decode(lua_State *L, bool is_raw, const char *bytes, size_t size);

/* arguments.c. Options are in the table at `argument`, which has been checked and may be absent. */

const char *gmprt_nats_check_subject(lua_State *L, int index, bool allows_wildcards, size_t *size);
const char *gmprt_nats_string_option(lua_State *L, int argument, const char *name);
gmprt_time gmprt_nats_time_option(lua_State *L, int argument, const char *name,
                                  gmprt_time fallback);
gmprt_nats_format gmprt_nats_format_options(lua_State *L, int argument, gmprt_nats_format format);

/* tls.c */

bool gmprt_nats_start_openssl(void); /* Before any call of the library. */

/* With `cafile`, trusts that file alone. Returns NATS_NOT_PERMITTED if that cannot be arranged. */
natsStatus gmprt_nats_require_tls(natsOptions *options, const char *cafile);
natsStatus gmprt_nats_connect_client(natsConnection **client, natsOptions *options);

/* connection.c: the outbox and the writer */

/* An entry of the outbox. Its subject, with a terminator, and its payload follow it. */
typedef struct gmprt_nats_record {
  void (*perform)(const struct gmprt_nats_record *record); /* NULL for a message to publish. */
  void *argument;
  int64_t number;
  uint32_t subject_size, payload_size;
} gmprt_nats_record;

/* What fills a channel: a subscription or a queue's fetcher. It is that channel's data. */
typedef struct gmprt_nats_source {
  gmprt_nats_object object;
  gmprt_nats_connection *connection;
  gmprt_chan *chan;           /* Held until it has been stopped. */
  void (*stop)(void *source); /* Called once, with the channel closed. Must not block. */
  natsConnection *client;     /* The writer's. Where the server accepted it, if a subscription. */
  gmprt_link link;            /* The connection's lock. The list has a reference. */
  atomic_bool is_running;     /* Written under the same, and true while listed. */
} gmprt_nats_source;

struct gmprt_nats_connection {
  gmprt_nats_object object; /* Counts its users. When the last has gone, it closes. */
  gmprt_refcount owners;    /* Of its memory: the users as one, and the writer. */
  gmprt_link link;          /* The registry's lock. */

  /* The writer's. The library closes its connection when the server has no room for a subscription.
   * The writer then replaces `client` under this `lock`, which other threads hold to use it. */
  struct {
    gmprt_thread_mutex lock;
    natsConnection *client;
    jsCtx *jetstream;
    natsSubscription *replies;
    bool needs_new_client;
    int most_subscriptions;  /* As many as it had when one was refused. */
    gmprt_time limit_expiry; /* When that is forgotten, as the server's limit may change. */
  } library;

  gmprt_link unsent_calls, sent_calls; /* The lock in calls.c. */
  bool refuses_calls;                  /* The same. */
  const char *close_failure;           /* The writer's; constant once it refuses calls. */

  /* Constant once it is open. */
  natsOptions *options;
  natsInbox *inbox;
  gmprt_runtime *rt;
  gmprt_chan *anchor; /* Keeps `rt` valid, and closes with it. */
  gmprt_nats_format format;
  gmprt_time timeout;

  /* Hints for the heaps, which read them without the lock. */
  atomic_bool is_connected, is_full;
  atomic_size_t max_payload;

  gmprt_thread_mutex lock; /* Guards the rest. */
  gmprt_thread_cond wakes_writer;
  gmprt_buffer outbox;
  size_t wake_size; /* The size of the outbox at which the writer wants to be woken. */
  bool is_woken;    /* The writer should not sleep. */
  bool is_urgent;   /* Somebody waits for what is in the outbox. */
  atomic_bool is_closing;
  bool is_finished;    /* The library's connection is closed, and the writer takes no more. */
  atomic_int fetchers; /* Threads that may still have deliveries to give back. */
  gmprt_link sources;
};

gmprt_nats_connection *gmprt_nats_connection_new(lua_State *L); /* Or NULL. */

/* Connects, and starts the writer. Blocks its thread. The connection needs only its settings and
 * its options. `signs` says that those have a key with which to sign the server's nonce. */
natsStatus gmprt_nats_open(gmprt_nats_connection *self, bool signs);

/* For the writer. Returns whether the client has closed for lack of room for a subscription, and if
 * so has it replaced. */
bool gmprt_nats_notice_overflow(gmprt_nats_connection *self);

/* None of the following blocks. */
void gmprt_nats_wake(gmprt_nats_connection *self, bool is_urgent); /* If so, the writer flushes. */
void gmprt_nats_count_fetchers(gmprt_nats_connection *self, int change);

/* Returns OK, CLOSED or NOMEM. Takes a message even if the outbox is full. */
gmprt_status gmprt_nats_post_message(gmprt_nats_connection *self, const char *subject,
                                     size_t subject_size, const gmprt_nats_payload *payload,
                                     bool is_urgent);

/* Has the writer perform a record that has no bytes. Once the connection has finished, or without
 * memory, the caller performs it. */
void gmprt_nats_post(gmprt_nats_connection *self, gmprt_nats_record record);

/* source.c */

/* Pushes a channel of `type`, and returns its source, which belongs to it and has not started. */
void *gmprt_nats_push_source(lua_State *L, gmprt_nats_connection *connection,
                             gmprt_lua_chan_type *type, size_t capacity, size_t size,
                             void (*stop)(void *source), void (*destroy)(void *source));
void *gmprt_nats_check_source(lua_State *L, const gmprt_lua_chan_type *type);
void gmprt_nats_clean_source(void *data);

/* Makes a value that Lua receives as the channel. Takes a reference to it. */
gmprt_status gmprt_nats_make_chan_value(gmprt_chan *chan, gmprt_value *out);

/* Returns false, with the channel closed, if the connection is closing. */
bool gmprt_nats_start_source(gmprt_nats_source *source);
void gmprt_nats_stop_source(gmprt_nats_source *source);
void gmprt_nats_close(gmprt_nats_connection *connection); /* Stops them all. Does not block. */

/* For the writer. The count is of fetchers, and of subscriptions that the server has accepted. */
gmprt_nats_source *gmprt_nats_next_to_resubscribe(gmprt_nats_connection *connection);
void gmprt_nats_resubscribe(gmprt_nats_source *source); /* In subscription.c. */
int gmprt_nats_count_sources(gmprt_nats_connection *connection);

/* calls.c: what a goroutine waits for */

/* What a call asks for. The writer is given a copy, as the call itself may end meanwhile. */
typedef struct gmprt_nats_order {
  /* Runs on the writer, after the records that were posted earlier. Sees to it that the call is
   * answered, unless it returns an error. It may take the message. NULL waits for the close. */
  natsStatus (*send)(gmprt_nats_connection *connection, struct gmprt_nats_order *order);
  const char *subject; /* If set, `message` is made of it and of the Lua value at `argument`. */
  int argument;
  gmprt_nats_format format;  /* Of the message and its reply. */
  size_t header_room;        /* What headers will take of the server's limit. */
  gmprt_nats_source *source; /* Started with the call, and stopped unless that succeeds. */
  natsMsg *message;
  uint64_t id;
  char token[GMPRT_NATS_TOKEN_SIZE]; /* The inbox and the id, so no other process has it. */
} gmprt_nats_order;

/* Use as `return gmprt_nats_await(...)`. Starts a call, and gives Lua its answer. */
int gmprt_nats_await(lua_State *L, gmprt_nats_connection *connection, gmprt_nats_order order,
                     gmprt_time timeout);

/* Any thread may answer a call by its id, which may be stale. These take the value or message. */
void gmprt_nats_complete(uint64_t id, gmprt_value value);
void gmprt_nats_refuse(uint64_t id, const char *reason);
void gmprt_nats_resend(uint64_t id, natsMsg *message);
uint64_t gmprt_nats_id_of(const char *token);

/* For the writer. It takes the id of the newest call before it takes the outbox, and sends only the
 * calls up to that one. Sending returns whether to flush. */
uint64_t gmprt_nats_newest_call(void);
bool gmprt_nats_send_calls(gmprt_nats_connection *connection, uint64_t newest);
bool gmprt_nats_has_calls(gmprt_nats_connection *connection);
void gmprt_nats_sweep_calls(gmprt_nats_connection *connection, bool ends_all);

/* The Lua functions */

extern const gmprt_lua_type gmprt_nats_connection_type, gmprt_nats_call_type;

/* Narrows a format to what the server accepts, less `reserved` bytes for headers. */
gmprt_nats_format gmprt_nats_for_sending(gmprt_nats_connection *connection,
                                         gmprt_nats_format format, size_t reserved);

int gmprt_nats_connect(lua_State *L);    /* dial.c */
int gmprt_nats_subscribe(lua_State *L);  /* subscription.c */
int gmprt_nats_queue_open(lua_State *L); /* queue.c */

/* Publishes the argument at `index`, once there is room; `again` repeats the caller until then. */
int gmprt_nats_send(lua_State *L, gmprt_nats_connection *connection, const char *subject,
                    size_t subject_size, int index, gmprt_nats_format format, lua_CFunction again);

/* The library's callbacks for the answers to requests and to puts. */
void gmprt_nats_on_reply(natsConnection *client, natsSubscription *replies, natsMsg *message,
                         void *unused);
void gmprt_nats_on_stored(jsCtx *jetstream, natsMsg *message, jsPubAck *stored, jsPubAckErr *error,
                          void *unused);

/* Each adds its types to the state, and its class to the module on top of the stack. */
void gmprt_nats_define_messages(lua_State *L);
void gmprt_nats_define_queues(lua_State *L);
void gmprt_nats_define_jobs(lua_State *L);

#endif
