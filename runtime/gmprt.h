/* gmprt.h: goroutines, channels, select and timers for C.
 *
 * Every function may be called from any thread unless it says otherwise. A call that blocks parks
 * the calling goroutine; called from a plain thread, it blocks that thread. A goroutine may resume
 * on another thread, so it must not keep the address of a thread-local, errno included, across a
 * blocking call.
 */
#ifndef GMPRT_H
#define GMPRT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* On Windows, the build defines this for gmp's own code. A caller needs no mark there. */
#if !defined(GMPRT_API) && defined(_WIN32)
#define GMPRT_API
#elif !defined(GMPRT_API)
#define GMPRT_API __attribute__((visibility("default")))
#endif

/* Modules call gmp through a table that has these functions in the order of their declarations. So
 * none may move, and a new one takes this mark, with the next number, to go at the table's end. */
#define GMPRT_APPENDED(number)

/* Results */

#define GMPRT_ERRORS(X)                                                                            \
  X(GMPRT_CLOSED, -1, "closed")                                                                    \
  X(GMPRT_TIMEOUT, -2, "timeout")                                                                  \
  X(GMPRT_CANCELED, -3, "canceled")                                                                \
  X(GMPRT_NOMEM, -4, "not enough memory")                                                          \
  X(GMPRT_INVALID, -5, "invalid argument")                                                         \
  X(GMPRT_EXHAUSTED, -6, "out of threads, descriptors or address space")                           \
  X(GMPRT_CANNOT_BLOCK, -7, "cannot block here")                                                   \
  X(GMPRT_INTERRUPTED, -8, "interrupted")                                                          \
  X(GMPRT_FORKED, -9, "the runtime cannot be used in the child of a fork")                         \
  X(GMPRT_EOF, -10, "eof")                                                                         \
  X(GMPRT_TOO_LONG, -11, "too long")                                                               \
  X(GMPRT_NO_HOST, -12, "no such host")                                                            \
  X(GMPRT_NO_ANSWER, -13, "the name could not be resolved")                                        \
  X(GMPRT_PROTOCOL, -14, "protocol error")                                                         \
  X(GMPRT_UNREAD_REPLY, -15, "the reply to a canceled request is unread")                          \
  X(GMPRT_RAISED, -16, "a Lua error was raised")                                                   \
  X(GMPRT_NO_IO, -17, "gmp was built without sockets, files and processes (GMP_IO=OFF)")           \
  X(GMPRT_SYSTEM, -4096, "system error") /* Plus an errno: see gmprt_errno. */

typedef enum gmprt_status {
  GMPRT_OK = 0,
  GMPRT_PENDING = 1, /* A wait has begun. No function in this header returns it. */
#define GMPRT_ENUMERATE(name, code, message) name = (code),
  GMPRT_ERRORS(GMPRT_ENUMERATE)
#undef GMPRT_ENUMERATE
} gmprt_status;

GMPRT_API const char *gmprt_strerror(gmprt_status status);

/* The errno that a status carries, or 0. */
static inline int gmprt_errno(gmprt_status status) {
  return status < GMPRT_SYSTEM / 2 ? status - GMPRT_SYSTEM : 0;
}

/* Time. Deadlines are absolute, in nanoseconds on the clock of gmprt_now. */

typedef int64_t gmprt_time;
#define GMPRT_NOWAIT ((gmprt_time)0)
#define GMPRT_NEVER INT64_MAX
#define GMPRT_MILLISECOND ((gmprt_time)1000000)
#define GMPRT_SECOND ((gmprt_time)1000000000)

/* The runtime */

typedef struct gmprt_runtime gmprt_runtime;

/* A field left at zero keeps its present value, or its default in a new runtime. */
typedef struct gmprt_config {
  int procs;         /* Goroutines running at once. Default: GMPMAXPROCS, or the usable CPUs. */
  int max_threads;   /* Threads that may run goroutines, blocked ones included. Default: 10,000. */
  gmprt_time slice;  /* Default: 10 ms. */
  size_t stack_size; /* Of a C goroutine. Default: 256 KiB. Fixed once the runtime is open. */
} gmprt_config;

#define GMPRT_MAX_PROCS 1024
#define GMPRT_MAX_THREADS 10000
#define GMPRT_MIN_SLICE (GMPRT_MILLISECOND / 10)
#define GMPRT_MAX_SLICE (3600 * GMPRT_SECOND)

typedef struct gmprt_stats {
  int64_t goroutines, heaps, threads, procs;
  int64_t steals;       /* Jobs that one P took from another. */
  int64_t overflows;    /* Jobs moved to the global queue because a P's ring was full. */
  int64_t handoffs;     /* Ps taken from a blocked or spinning thread. */
  int64_t preemptions;  /* Slices that ended in a switch. */
  int64_t global_queue; /* Jobs waiting in the global queue. */
  int64_t local_queues; /* Jobs waiting in all the Ps' queues. */
} gmprt_stats;

/* Opens a runtime; `config` may be NULL. No thread starts until there is work.
 * Returns OK, NOMEM, or INVALID for a bad setting or a malformed GMPMAXPROCS. */
GMPRT_API gmprt_status gmprt_open(const gmprt_config *config, gmprt_runtime **out);

/* Stops every goroutine where it stands, joins the threads and closes every channel. A thread that
 * is stuck in a foreign call is left to end by itself. Not to be called from a goroutine. */
GMPRT_API void gmprt_close(gmprt_runtime *rt);

/* Applies the non-zero fields of `config`, then fills it with the settings in force.
 * Returns OK or INVALID. */
GMPRT_API gmprt_status gmprt_configure(gmprt_runtime *rt, gmprt_config *config);

GMPRT_API void gmprt_read_stats(gmprt_runtime *rt, gmprt_stats *out);

/* Monotonic time, from an arbitrary start. It follows the Lua module's manual clock, if one is set.
 */
GMPRT_API gmprt_time gmprt_now(gmprt_runtime *rt);

/* Goroutines */

/* Starts fn(arg) on its own guarded stack. Returns OK, NOMEM, EXHAUSTED, FORKED or CLOSED. */
GMPRT_API gmprt_status gmprt_go(gmprt_runtime *rt, void (*fn)(void *), void *arg);

/* Lets other goroutines run. */
GMPRT_API void gmprt_yield(void);

/* Blocks until `deadline`. Returns OK, CANCELED or NOMEM. */
GMPRT_API gmprt_status gmprt_sleep_until(gmprt_runtime *rt, gmprt_time deadline);

/* Calls fn(arg), which is expected to block its thread, after handing the caller's P to another
 * thread. Without this the hand-off still happens, but only once the scheduler has noticed. */
GMPRT_API void gmprt_blocking(void (*fn)(void *), void *arg);

/* Calls fn(arg, begin, end) for ranges that together cover 0 to `count` once, on up to `procs`
 * threads of which the caller's is one, and returns when all have. No range is shorter than `grain`
 * unless the whole is; 0 will do for most loops. A short loop stays on the caller's thread, as does
 * any that can get no help, so this never fails. `fn` may call this again, and may block, but not
 * until another range has begun. It must not use Lua, or throw. */
GMPRT_API void gmprt_parallel_for(gmprt_runtime *rt, size_t count, size_t grain,
                                  void (*fn)(void *arg, size_t begin, size_t end), void *arg)
    GMPRT_APPENDED(50);

/* Values */

/* A payload that belongs to whoever holds the value. A channel that is freed with boxes still in it
 * destroys them. Embed it as the first member of a larger struct. */
typedef struct gmprt_box {
  void (*destroy)(struct gmprt_box *box);
} gmprt_box;

typedef enum gmprt_kind {
  GMPRT_NONE,
  GMPRT_BOOLEAN,
  GMPRT_INTEGER,
  GMPRT_FLOAT,
  GMPRT_POINTER,
  GMPRT_BOX,
  GMPRT_PUBLISHED, /* A box from a topic, which other receivers hold too: see Topics. */
  GMPRT_LOCAL = -1 /* A reference that only its own heap understands. C never receives one. */
} gmprt_kind;

typedef struct gmprt_value {
  union {
    int64_t integer; /* Also BOOLEAN, as 0 or 1, and LOCAL. */
    double number;
    void *pointer;
    gmprt_box *box;
  } as;
  gmprt_kind kind;
} gmprt_value;

static inline gmprt_value gmprt_integer(int64_t integer) {
  gmprt_value value;
  value.as.integer = integer;
  value.kind = GMPRT_INTEGER;
  return value;
}

static inline gmprt_value gmprt_boolean(bool boolean) {
  gmprt_value value = gmprt_integer(boolean);
  value.kind = GMPRT_BOOLEAN;
  return value;
}

static inline gmprt_value gmprt_float(double number) {
  gmprt_value value;
  value.as.number = number;
  value.kind = GMPRT_FLOAT;
  return value;
}

static inline gmprt_value gmprt_pointer(void *pointer) {
  gmprt_value value;
  value.as.pointer = pointer;
  value.kind = GMPRT_POINTER;
  return value;
}

/* Objects. Channels, wait groups and locks are counted references; each starts with one. A caller
 * holds a reference for as long as its call lasts. */

GMPRT_API void gmprt_retain(void *object);
GMPRT_API void gmprt_release(void *object);

/* Channels */

typedef struct gmprt_chan gmprt_chan;

/* Returns NULL when out of memory. The buffer grows as it fills, up to `capacity`. */
GMPRT_API gmprt_chan *gmprt_chan_new(gmprt_runtime *rt, size_t capacity);

/* A channel that delivers the time, as FLOAT seconds, at `when` and then every `period` (0: once).
 * A slow reader drops ticks. Returns NULL when out of memory. */
GMPRT_API gmprt_chan *gmprt_timer_new(gmprt_runtime *rt, gmprt_time when, gmprt_time period);

/* Reschedules a timer; GMPRT_NEVER stops it. No earlier value arrives afterwards.
 * Returns whether it still had a value to deliver. */
GMPRT_API bool gmprt_timer_reset(gmprt_chan *timer, gmprt_time when, gmprt_time period);

/* Returns OK, or one of these with the value still the caller's: CLOSED, TIMEOUT, CANCELED, NOMEM,
 * or INVALID for a timer or a subscription. */
GMPRT_API gmprt_status gmprt_chan_send(gmprt_chan *ch, gmprt_value value, gmprt_time deadline);

/* Returns OK, CLOSED once closed and drained, TIMEOUT, CANCELED or NOMEM. */
GMPRT_API gmprt_status gmprt_chan_recv(gmprt_chan *ch, gmprt_value *out, gmprt_time deadline);

/* Wakes every waiter. Returns OK, CLOSED if it was closed already, or INVALID for a timer. */
GMPRT_API gmprt_status gmprt_chan_close(gmprt_chan *ch);

GMPRT_API size_t gmprt_chan_len(gmprt_chan *ch);
GMPRT_API size_t gmprt_chan_cap(const gmprt_chan *ch);

typedef struct gmprt_case {
  gmprt_chan *chan; /* NULL switches the case off. */
  bool send;
  gmprt_value value; /* To send, or as received. */
} gmprt_case;

#define GMPRT_MAX_CASES 65535

/* Waits for one case; among ready cases each is equally likely. Returns OK or CLOSED with the case
 * in `*index`; or TIMEOUT, CANCELED, NOMEM, or INVALID if no case is on or there are too many. */
GMPRT_API gmprt_status gmprt_select(gmprt_case *cases, size_t count, gmprt_time deadline,
                                    size_t *index);

/* Topics
 *
 * A topic is an object that sends each value to all its subscriptions, in one order for all. A box
 * is not copied. It arrives as a value of the kind PUBLISHED, which each receiver destroys or sends
 * on as it would a box; the last to do so destroys the box itself. */

typedef struct gmprt_topic gmprt_topic;

/* What a publish does at a subscription that is full: it waits, drops the oldest value there, or
 * closes it. */
typedef enum gmprt_on_full { GMPRT_FULL_BLOCK, GMPRT_FULL_DROP, GMPRT_FULL_CLOSE } gmprt_on_full;

/* Returns NULL when out of memory. */
GMPRT_API gmprt_topic *gmprt_topic_new(gmprt_runtime *rt) GMPRT_APPENDED(36);

/* Returns a channel of what is published from now on, or NULL when out of memory or if `capacity`
 * is 0. Closing it, or its last release, unsubscribes. */
GMPRT_API gmprt_chan *gmprt_topic_subscribe(gmprt_topic *topic, size_t capacity,
                                            gmprt_on_full on_full) GMPRT_APPENDED(37);

/* Returns OK; or CLOSED, TIMEOUT, CANCELED or NOMEM, and then no subscription has got the value,
 * which is still the caller's. */
GMPRT_API gmprt_status gmprt_topic_publish(gmprt_topic *topic, gmprt_value value,
                                           gmprt_time deadline) GMPRT_APPENDED(38);

/* Closes every subscription too. Returns OK, or CLOSED if it was closed already. */
GMPRT_API gmprt_status gmprt_topic_close(gmprt_topic *topic) GMPRT_APPENDED(39);

/* The number of values that a subscription had no room for; 0 for any other channel. */
GMPRT_API uint64_t gmprt_chan_missed(gmprt_chan *ch) GMPRT_APPENDED(40);

/* The box in a PUBLISHED value, to read but not to change or destroy. Any other value is returned
 * as it is. */
GMPRT_API gmprt_value gmprt_published_content(gmprt_value value) GMPRT_APPENDED(41);

/* Synchronisation. Waiters are served in order. A call that blocks returns OK, or else TIMEOUT,
 * CANCELED, NOMEM, or CLOSED if the runtime closes, having had no effect. With GMPRT_NOWAIT it only
 * tries. A constructor returns NULL when out of memory. */

typedef struct gmprt_waitgroup gmprt_waitgroup;

GMPRT_API gmprt_waitgroup *gmprt_waitgroup_new(gmprt_runtime *rt);

/* Adds to the counter. Returns OK, or INVALID if it would fall below zero or overflow. */
GMPRT_API gmprt_status gmprt_waitgroup_add(gmprt_waitgroup *group, int64_t amount);

/* Blocks until the counter is zero. */
GMPRT_API gmprt_status gmprt_waitgroup_wait(gmprt_waitgroup *group, gmprt_time deadline);

/* Held by one writer or by any number of readers. Not recursive. Any goroutine may unlock it;
 * unlocking returns OK, or INVALID if it is not held in that way. */
typedef struct gmprt_mutex gmprt_mutex;

GMPRT_API gmprt_mutex *gmprt_mutex_new(gmprt_runtime *rt);
GMPRT_API gmprt_status gmprt_mutex_lock(gmprt_mutex *mutex, gmprt_time deadline);
GMPRT_API gmprt_status gmprt_mutex_unlock(gmprt_mutex *mutex);
GMPRT_API gmprt_status gmprt_mutex_rlock(gmprt_mutex *mutex, gmprt_time deadline);
GMPRT_API gmprt_status gmprt_mutex_runlock(gmprt_mutex *mutex);

typedef struct gmprt_cond gmprt_cond;

/* Keeps a reference to `mutex`. */
GMPRT_API gmprt_cond *gmprt_cond_new(gmprt_mutex *mutex);

/* Unlocks the mutex, waits for a signal, and locks it again, after TIMEOUT and CANCELED too.
 * Returns INVALID if it was not locked. */
GMPRT_API gmprt_status gmprt_cond_wait(gmprt_cond *cond, gmprt_time deadline);
GMPRT_API void gmprt_cond_signal(gmprt_cond *cond);
GMPRT_API void gmprt_cond_broadcast(gmprt_cond *cond);

typedef struct gmprt_semaphore gmprt_semaphore;

/* Also returns NULL unless `permits` is positive. */
GMPRT_API gmprt_semaphore *gmprt_semaphore_new(gmprt_runtime *rt, int64_t permits);
GMPRT_API gmprt_status gmprt_semaphore_acquire(gmprt_semaphore *semaphore, gmprt_time deadline);

/* Returns OK, or INVALID if no permit is out. */
GMPRT_API gmprt_status gmprt_semaphore_release(gmprt_semaphore *semaphore);

/* A bucket of `burst` tokens, full at first, that gains `per_second`. */
typedef struct gmprt_rate gmprt_rate;

/* Also returns NULL unless both numbers are positive. */
GMPRT_API gmprt_rate *gmprt_rate_new(gmprt_runtime *rt, double per_second, int64_t burst);

/* Takes a token, blocking until there is one. */
GMPRT_API gmprt_status gmprt_rate_wait(gmprt_rate *rate, gmprt_time deadline);

/* Takes a token if there is one and nobody is waiting. */
GMPRT_API bool gmprt_rate_allow(gmprt_rate *rate);

/* Sockets
 *
 * Listeners, connections and UDP sockets are objects, and the last release closes them. One reader
 * and one writer may work at once; further ones queue. Any call may return CLOSED, FORKED, NOMEM or
 * a status that carries an errno, and one with a deadline also TIMEOUT or CANCELED. */

typedef struct gmprt_listener gmprt_listener;
typedef struct gmprt_conn gmprt_conn;
typedef struct gmprt_udp gmprt_udp;

typedef enum gmprt_family { GMPRT_IP, GMPRT_IPV4, GMPRT_IPV6, GMPRT_UNIX } gmprt_family;

typedef struct gmprt_endpoint {
  /* A name or a literal, without brackets. NULL or "" is every interface to a listener, and
   * loopback to a caller. For GMPRT_UNIX it is a path, or "@name" in Linux's abstract namespace. */
  const char *host;
  uint16_t port;
  gmprt_family family;
} gmprt_endpoint;

/* An endpoint, as the system reports it. */
typedef struct gmprt_name {
  char host[112];
  uint16_t port;
  gmprt_family family;
} gmprt_name;

/* Zero gives the defaults. Connections inherit their listener's. */
typedef struct gmprt_socket_options {
  gmprt_time keepalive;            /* Silence before a probe. Default: 30 s. GMPRT_NEVER: off. */
  int backlog;                     /* Default: the most that the system allows. */
  int send_buffer, receive_buffer; /* In the kernel, in bytes. Default: automatic. */
  bool delay;                      /* Turns Nagle's algorithm on. */
  bool no_reuse_address;           /* Leaves SO_REUSEADDR off a TCP listener. */
  bool reuse_port;                 /* Lets several sockets share the port. */
  bool broadcast;                  /* UDP only. */
} gmprt_socket_options;

/* `options` may be NULL. These three block while a name is resolved, and may also return NO_HOST or
 * NO_ANSWER. gmprt_dial tries each of the host's addresses. */
GMPRT_API gmprt_status gmprt_listen(gmprt_runtime *rt, gmprt_endpoint at,
                                    const gmprt_socket_options *options, gmprt_listener **out);
GMPRT_API gmprt_status gmprt_dial(gmprt_runtime *rt, gmprt_endpoint to,
                                  const gmprt_socket_options *options, gmprt_time deadline,
                                  gmprt_conn **out);
GMPRT_API gmprt_status gmprt_udp_open(gmprt_runtime *rt, gmprt_endpoint at,
                                      const gmprt_socket_options *options, gmprt_udp **out);

/* After running out of descriptors, the next call pauses first, so a loop around it never spins. */
GMPRT_API gmprt_status gmprt_accept(gmprt_listener *listener, gmprt_time deadline,
                                    gmprt_conn **out);

/* Reads whatever has arrived, up to `size`; or returns EOF. */
GMPRT_API gmprt_status gmprt_conn_recv(gmprt_conn *conn, void *buffer, size_t size,
                                       gmprt_time deadline, size_t *count);

/* Reads exactly `size` bytes. After any failure, such as EOF, the bytes so far stay buffered. */
GMPRT_API gmprt_status gmprt_conn_read(gmprt_conn *conn, void *buffer, size_t size,
                                       gmprt_time deadline);

/* The same, up to and including `delimiter`. Returns TOO_LONG if that is more than `size` bytes. */
GMPRT_API gmprt_status gmprt_conn_read_until(gmprt_conn *conn, const char *delimiter, void *buffer,
                                             size_t size, gmprt_time deadline, size_t *count);

/* Writes all of `data`, and never raises SIGPIPE. `count`, unless NULL, says how far it got.
 * Returns UNREAD_REPLY if Lua was canceled between a request and its reply, until a read. */
GMPRT_API gmprt_status gmprt_conn_write(gmprt_conn *conn, const void *data, size_t size,
                                        gmprt_time deadline, size_t *count);

/* Ends our writing half, after the writes that have begun. */
GMPRT_API gmprt_status gmprt_conn_shutdown(gmprt_conn *conn, gmprt_time deadline);

GMPRT_API gmprt_status gmprt_conn_peer(gmprt_conn *conn, gmprt_name *out);

GMPRT_API gmprt_status gmprt_udp_send(gmprt_udp *udp, const void *data, size_t size,
                                      gmprt_endpoint to, gmprt_time deadline);

/* Receives one datagram; what does not fit is dropped, with TOO_LONG. `from` may be NULL. */
GMPRT_API gmprt_status gmprt_udp_recv(gmprt_udp *udp, void *buffer, size_t size,
                                      gmprt_time deadline, size_t *count, gmprt_name *from);

/* These two take any of the three kinds. Closing wakes whoever is blocked, and may be repeated.
 * What a connection has yet to deliver follows in the background; gmprt_close waits for that. */
GMPRT_API gmprt_status gmprt_socket_name(void *socket, gmprt_name *out);
GMPRT_API void gmprt_socket_close(void *socket);

/* Blocks until anyone's descriptor is readable or writable, has failed, or has hung up. */
GMPRT_API gmprt_status gmprt_wait_fd(gmprt_runtime *rt, int fd, bool writable, gmprt_time deadline);

/* Closes a socket that is not gmp's, by the call that this system has for that. */
GMPRT_API void gmprt_close_fd(int fd) GMPRT_APPENDED(72);

#ifdef __cplusplus
}
#endif
#endif
