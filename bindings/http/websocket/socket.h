/* socket.h: one end of a WebSocket, which any heap may hold.
 *
 * Goroutines take turns to read, and turns to write. While nobody has a turn, whoever holds the
 * lock may do that work, but without waiting. That is how pongs go out, and how the keeper looks
 * after a socket on which nobody is receiving.
 *
 * Invariants:
 *   - Frames reach the wire whole and in order, whatever is canceled: the rest of one that
 *     has begun stays in `sending`.
 *   - A reader never waits for a writer, so two peers that both send a lot cannot block each other.
 *   - The lock is never held while a goroutine waits, or while Lua is used.
 * Lock order: the keeper, a socket, gmp's own.
 */
#ifndef GMPRT_WEBSOCKET_SOCKET_H
#define GMPRT_WEBSOCKET_SOCKET_H

#include <gmprt_lua.h>

#include "base/list.h"
#include "base/refcount.h"
#include "frames.h"
#include "platform/thread.h"

/* The right to read, or to write. Both fields are under the socket's lock. */
typedef struct gmprt_ws_turn {
  int claims;         /* Goroutines that have the turn, or wait for it. */
  gmprt_mutex *queue; /* Made when a second one first comes. From then on the holder has it. */
} gmprt_ws_turn;

/* The lock guards the fields without a note. Times are real. */
typedef struct gmprt_ws {
  gmprt_link link; /* The keeper's lock. */
  gmprt_refcount references;
  uint16_t code;   /* The first that either side gave for closing, or 0. */
  bool has_pinged; /* And heard nothing since. */
  bool is_visited; /* Somebody has received since the keeper last came. */
  bool is_flushed; /* As `sending`. False while TLS may hold bytes that it has taken. */
  bool is_closing; /* No more frames are queued. */
  bool is_closed;  /* The connection is. */
  bool has_told; /* The program knows of the end, since it caused it or has been given the code. */
  gmprt_runtime *rt;                    /* Constant. */
  gmprt_conn *conn;                     /* Constant; one reference. */
  gmprt_time ping_interval, close_time; /* Constant. */
  gmprt_time due; /* Of the next ping or verdict, the end of closing, or being forsaken. */
  gmprt_thread_mutex lock;
  gmprt_ws_turn reader, writer;
  gmprt_ws_decoder decoder; /* Also the reader's to look at without the lock. */
  gmprt_buffer sending;     /* The writer's; or the lock's while there is none. */
  gmprt_buffer control;     /* Control frames that follow `sending`. */
  char protocol[];          /* Constant. Empty if none was agreed on. */
} gmprt_ws;

/* socket.c. These three may wait, so Lua calls them through gmprt_lua_block. */

/* Returns OK, and then the caller must leave the turn; or why the wait ended. */
gmprt_status gmprt_ws_take_turn(gmprt_ws *ws, gmprt_ws_turn *turn, gmprt_time deadline);

/* Returns OK, CLOSED, or what is to be raised. */
gmprt_status gmprt_ws_send(gmprt_ws *ws, gmprt_ws_message message);

/* Writes the frames that are queued. */
gmprt_status gmprt_ws_flush(gmprt_ws *ws, gmprt_time deadline);

/* The rest never wait. */

void gmprt_ws_leave_turn(gmprt_ws *ws, gmprt_ws_turn *turn);

/* For the reader: takes input or, if `bytes` is NULL, notes that it has ended. */
void gmprt_ws_feed(gmprt_ws *ws, const void *bytes, size_t size);

/* For the reader, who has no message to take: does what is due. `is_silent` says that a read has
 * just found nothing. Returns when to call again, or GMPRT_NOWAIT if no more will come. */
gmprt_time gmprt_ws_tend(gmprt_ws *ws, bool is_silent);

/* For the keeper. Returns false once the socket needs it no more. */
bool gmprt_ws_look_after(gmprt_ws *ws);

/* Begins the closing handshake, unless that has begun. */
void gmprt_ws_begin_closing(gmprt_ws *ws, int code, const char *reason, size_t size);

/* Closes the connection now. */
void gmprt_ws_abort(gmprt_ws *ws);

/* The code to report for a socket that takes no more messages. */
int gmprt_ws_code(gmprt_ws *ws);

/* Whether it has been closed and unused for `close_time`, and the program does not know. */
bool gmprt_ws_is_forsaken(gmprt_ws *ws);

void gmprt_ws_release(void *socket);

/* keeper.c */

/* Returns false if there is no thread for it. */
bool gmprt_ws_keep(gmprt_ws *ws);
void gmprt_ws_forget(gmprt_ws *ws);

/* handshake.c: functions of the module */

int gmprt_ws_new_key(lua_State *L);
int gmprt_ws_answer_to_key(lua_State *L);
int gmprt_ws_parse_reply(lua_State *L);

#endif
