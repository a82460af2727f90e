/* server.h: the module gmp.http.native.server, which decides what each connection does next.
 *
 * Nothing here waits. lua/gmp/http/server.lua does the reading and writing, and calls the handler.
 *
 *   a server     what one http.serve has in one heap
 *   a session    one connection
 *   an exchange  the buffers and the parser of a session that is not idle
 *   a request    what a handler gets: a copy of the head, from which fields are made on demand
 *
 * Invariants:
 *   - All of these stay in one heap, so they need no lock.
 *   - An idle session has no exchange.
 *   - The Lua code that is called from here starts goroutines, but never switches to one.
 */
#ifndef GMPRT_HTTP_SERVER_H
#define GMPRT_HTTP_SERVER_H

#include <gmprt_lua.h>

#include "base/list.h"
#include "http/server/reader.h"

/* The upvalues of every function. The first has what native.define was given. */
#define GMPRT_HTTP_HOOKS lua_upvalueindex(1)
#define GMPRT_HTTP_SERVER_CLASS lua_upvalueindex(2)
#define GMPRT_HTTP_SESSION_CLASS lua_upvalueindex(3)
#define GMPRT_HTTP_REQUEST_CLASS lua_upvalueindex(4)
enum { GMPRT_HTTP_UPVALUES = 4 };

/* Each userdata begins with the address of its type's name. */
extern const char gmprt_http_server_type[], gmprt_http_session_type[], gmprt_http_request_type[];

static inline void *gmprt_http_check(lua_State *L, int index, const char *type) {
  const char **self = lua_touserdata(L, index);
  if (gmprt_unlikely(!self || lua_rawlen(L, index) < sizeof *self || *self != type)) {
    luaL_typeerror(L, index, type);
    abort();
  }
  return (void *)self;
}

static inline _Noreturn void gmprt_http_raise_no_memory(lua_State *L) {
  lua_pushstring(L, gmprt_strerror(GMPRT_NOMEM));
  lua_error(L);
  abort();
}

/* Replies (reply.c) */

enum { GMPRT_HTTP_DATE_SIZE = sizeof "Thu, 01 Jan 1970 00:00:00 GMT" - 1 };

typedef struct gmprt_http_date {
  int64_t seconds; /* Since 1970. */
  char text[GMPRT_HTTP_DATE_SIZE + 1];
} gmprt_http_date;

/* How the end of a reply's body is told. */
typedef enum gmprt_http_framing {
  GMPRT_HTTP_NO_BODY,
  GMPRT_HTTP_BY_LENGTH,
  GMPRT_HTTP_BY_CHUNKS,
  GMPRT_HTTP_BY_CLOSING
} gmprt_http_framing;

typedef struct gmprt_http_reply {
  lua_State *L;
  gmprt_buffer *output;
  gmprt_http_date *date;
  const gmprt_http_head *request;
  int status;
  int subject;    /* The index of the request, to name it in an error. */
  int headers;    /* The index of the handler's table, or 0. */
  bool is_stream; /* The rest may be changed by the headers. */
  bool closes;
  int64_t length; /* -1 for a stream, or for no body. */
  gmprt_http_framing framing;
} gmprt_http_reply;

/* Raises an error that names the request, since the handler is no longer on the stack. */
_Noreturn void gmprt_http_reject(const gmprt_http_reply *reply, const char *format, ...);

/* These append to the output. They raise when out of memory, or if a header is not fit to send. */
void gmprt_http_put_head(gmprt_http_reply *reply);
void gmprt_http_put_refusal(gmprt_http_reply *reply, const char *reason);
void gmprt_http_put_number(lua_State *L, gmprt_buffer *output, uint64_t number, unsigned base);

static inline void gmprt_http_put(lua_State *L, gmprt_buffer *output, const char *bytes,
                                  size_t size) {
  if (gmprt_unlikely(!gmprt_buffer_append(output, bytes, size)))
    gmprt_http_raise_no_memory(L);
}

static inline void gmprt_http_put_text(lua_State *L, gmprt_buffer *output, const char *text) {
  gmprt_http_put(L, output, text, strlen(text));
}

int gmprt_http_format_date(lua_State *L);

/* Servers and sessions (server.c) */

typedef struct gmprt_http_exchange {
  gmprt_buffer output;
  size_t sendable;          /* The bytes of it that nothing can take back. */
  gmprt_time patience;      /* How much longer reads may wait for this head, or this much body. */
  gmprt_time waiting_since; /* When the present one began. */
  uint64_t paid_until;      /* The size of the body when `patience` was last renewed. */
  const void *request;      /* The one that is being handled. Only compared. */
  int64_t unsent;           /* What is left of a stream's stated length. */
  gmprt_http_framing framing;
  int batch;         /* Requests since the output was last taken. */
  bool closes;       /* No request will follow this one. */
  bool is_reading;   /* A goroutine waits for the body. */
  bool is_canceled;  /* The handler has been. */
  bool is_committed; /* Part of the stream has been sent. */
  gmprt_http_reader reader;
} gmprt_http_exchange;

typedef struct gmprt_http_server {
  const char *type;
  gmprt_http_limits limits;
  gmprt_time head_timeout, body_timeout, write_timeout, idle_timeout;
  const char *scratch; /* The bytes of the buffer into which all its sessions read. */
  size_t scratch_size;
  gmprt_http_exchange *spare;
  gmprt_http_date date;
  size_t session_count, taken_count;
  gmprt_time next_sweep;  /* Of the sessions that are taken over. */
  gmprt_link fresh, aged; /* Sessions whose handlers have no watcher yet: see server.c. */
  gmprt_chan *bell;       /* Wakes the supervisor. */
  bool is_busy;           /* A handler has begun since the supervisor last looked. */
  bool is_asleep;         /* The supervisor waits for the bell. */
  bool is_draining;
} gmprt_http_server;

typedef enum gmprt_http_state {
  GMPRT_HTTP_IDLE,      /* It waits for the first byte of a request. */
  GMPRT_HTTP_RECEIVING, /* It is between two requests, or in a head. */
  GMPRT_HTTP_HANDLING,
  GMPRT_HTTP_STREAMING,
  GMPRT_HTTP_ANSWERED,   /* The rest of the request's body is to be skipped. */
  GMPRT_HTTP_TAKEN_OVER, /* By another protocol. Its handler still runs. */
  GMPRT_HTTP_ENDED       /* It has left its server. */
} gmprt_http_state;

/* Each idle connection pays for one, so it is kept small. */
typedef struct gmprt_http_session {
  const char *type;
  gmprt_link link; /* In `fresh` or `aged`, or in no list. */
  gmprt_http_server *server;
  gmprt_http_exchange *exchange;
  gmprt_lua_goroutine *goroutine; /* The connection's, which outlasts the state ENDED. */
  int slot;                       /* In the server's table of sessions. */
  uint8_t state;
  bool has_watcher;
  bool has_flusher;      /* A goroutine is on its way to send the output. */
  bool has_idle_timeout; /* That is the connection's read timeout now. */
} gmprt_http_session;

/* User values. A session's HELPER is its watcher's task or, once TAKEN_OVER, its successor. */
enum { GMPRT_HTTP_CONN = 1, GMPRT_HTTP_SERVER, GMPRT_HTTP_HELPER };
enum { GMPRT_HTTP_SESSION = 1, GMPRT_HTTP_FIELDS };

/* The session is at index 1 for all of these. */

gmprt_http_exchange *gmprt_http_need_exchange(lua_State *L, gmprt_http_session *session);
void gmprt_http_push_scratch(lua_State *L);
void gmprt_http_drop_exchange(gmprt_http_session *session);
void gmprt_http_set_read_timeout(lua_State *L, gmprt_http_session *session, gmprt_time timeout);

/* Between these two, the handler is canceled if the client goes away. Each may be repeated. */
void gmprt_http_watch(gmprt_http_session *session);
void gmprt_http_unwatch(lua_State *L, gmprt_http_session *session);

/* Has the output sent as soon as the running goroutine blocks. */
void gmprt_http_flush_later(lua_State *L, gmprt_http_session *session);

void gmprt_http_hand_over(lua_State *L, gmprt_http_session *session);
void gmprt_http_end_session(lua_State *L, gmprt_http_session *session);

extern const luaL_Reg gmprt_http_server_functions[], gmprt_http_session_functions[];
int gmprt_http_collect_server(lua_State *L);
int gmprt_http_collect_session(lua_State *L);

/* Requests (request.c) */

/* Pushes one for the session at index 1, from the head that the reader has just given. */
const void *gmprt_http_push_request(lua_State *L, const gmprt_http_reader *reader,
                                    const char *head);

/* Pushes and returns the method and the path, as they came, of the request at `index`. */
const char *gmprt_http_push_summary(lua_State *L, int index);

extern const luaL_Reg gmprt_http_request_functions[], gmprt_http_request_metamethods[];

/* Adds the fields that C makes to the table on top of the stack, which has the others. */
void gmprt_http_add_fields(lua_State *L);

#endif
