/* socket.c: writing, pings and the closing handshake. socket.h has the invariants. */
#include "socket.h"

#include <openssl/rand.h>

enum {
  MOST_CONTROL_BYTES = 16 << 10, /* Of pongs, for a peer that pings and never reads. */
  MOST_READ_AHEAD = 64 << 10,    /* Of whole messages that nobody has asked for. */
  KEEPER_READ_SIZE = 16 << 10,
  KEEPER_READS = 16 /* For one socket in one round. */
};

static void lock(gmprt_ws *ws) { gmprt_thread_lock(&ws->lock); }
static void unlock(gmprt_ws *ws) { gmprt_thread_unlock(&ws->lock); }

static bool encode(const gmprt_ws *ws, gmprt_buffer *out, enum wslay_opcode opcode,
                   const void *bytes, size_t size) {
  uint8_t mask[4];
  if (ws->decoder.is_server)
    return gmprt_ws_encode(out, opcode, bytes, size, NULL);
  return RAND_bytes(mask, sizeof mask) == 1 && gmprt_ws_encode(out, opcode, bytes, size, mask);
}

/* The caller of the functions from here to "Turns" holds the lock. */

static void note_code(gmprt_ws *ws, int code) {
  if (!ws->code)
    ws->code = (uint16_t)code;
}

static void stop_sending(gmprt_ws *ws) {
  if (!ws->is_closing)
    ws->due = gmprt_time_add(gmprt_clock(), ws->close_time);
  ws->is_closing = true;
}

static void shut(gmprt_ws *ws) {
  note_code(ws, ws->decoder.end ? ws->decoder.end : WSLAY_CODE_ABNORMAL_CLOSURE);
  ws->is_closing = ws->is_closed = true;
  ws->due = gmprt_time_add(gmprt_clock(), ws->close_time);
  gmprt_socket_close(ws->conn);
}

static void begin_closing(gmprt_ws *ws, int code, const char *reason, size_t size) {
  note_code(ws, code);
  if (ws->is_closing)
    return;
  stop_sending(ws);
  uint8_t payload[GMPRT_WS_MOST_CONTROL] = {(uint8_t)(code >> 8), (uint8_t)code};
  memcpy(payload + 2, reason, size);
  size = code == WSLAY_CODE_NO_STATUS_RCVD ? 0 : size + 2;
  if (code != WSLAY_CODE_ABNORMAL_CLOSURE)
    encode(ws, &ws->control, WSLAY_CONNECTION_CLOSE, payload, size);
}

/* Moves the control frames to `sending`, once that is empty. Returns whether there is work. */
static bool gather(gmprt_ws *ws) {
  if (gmprt_buffer_length(&ws->sending) == 0 && ws->control.bytes) {
    free(ws->sending.bytes);
    ws->sending = ws->control;
    ws->control = (gmprt_buffer){0};
  }
  return gmprt_buffer_length(&ws->sending) > 0 || !ws->is_flushed;
}

/* The caller has `sending`, and so may not hold the lock. */
static gmprt_status write_some(gmprt_ws *ws, gmprt_time deadline, size_t *count) {
  gmprt_buffer *sending = &ws->sending;
  const char *bytes = sending->bytes ? sending->bytes + sending->start : "";
  gmprt_status status =
      gmprt_conn_write(ws->conn, bytes, gmprt_buffer_length(sending), deadline, count);
  sending->start += *count;
  ws->is_flushed = status == GMPRT_OK;
  if (gmprt_buffer_length(sending) == 0)
    gmprt_buffer_free(sending);
  return status;
}

static bool is_interruption(gmprt_status status) {
  return status == GMPRT_TIMEOUT || status == GMPRT_CANCELED || status == GMPRT_INTERRUPTED ||
         status == GMPRT_CANNOT_BLOCK || status == GMPRT_NOMEM;
}

/* What the peer sent before, its closing code included, can still be read. */
static void lose_output(gmprt_ws *ws) {
  stop_sending(ws);
  gmprt_buffer_free(&ws->sending);
  gmprt_buffer_free(&ws->control);
  ws->is_flushed = true;
}

/* Writes what can go at once, and closes the connection if the handshake is over or overdue. */
static void make_progress(gmprt_ws *ws) {
  if (ws->is_closed)
    return;
  gmprt_status status = ws->writer.claims == 0 ? GMPRT_OK : GMPRT_TIMEOUT;
  while (status == GMPRT_OK && gather(ws))
    status = write_some(ws, GMPRT_NOWAIT, &(size_t){0});
  if (status != GMPRT_OK && !is_interruption(status))
    lose_output(ws);
  if (ws->is_closing && ((ws->decoder.end && !is_interruption(status)) || gmprt_clock() >= ws->due))
    shut(ws);
}

/* A ping would wait behind a writer, who finds a dead peer by the lack of progress. */
static void keep_alive(gmprt_ws *ws, bool is_silent) {
  gmprt_time now = gmprt_clock();
  if (ws->is_closing || now < ws->due)
    return;
  if (ws->writer.claims == 0 && ws->has_pinged && is_silent) {
    shut(ws);
    return;
  }
  if (ws->writer.claims == 0 && gmprt_buffer_length(&ws->control) == 0)
    ws->has_pinged = encode(ws, &ws->control, WSLAY_PING, "", 0);
  ws->due = gmprt_time_add(now, ws->ping_interval);
}

static void answer_ping(void *socket, const void *bytes, size_t size) {
  gmprt_ws *ws = socket;
  if (!ws->is_closing && gmprt_buffer_length(&ws->control) < MOST_CONTROL_BYTES)
    encode(ws, &ws->control, WSLAY_PONG, bytes, size);
}

static void feed(gmprt_ws *ws, const void *bytes, size_t size) {
  if (bytes)
    gmprt_ws_decode(&ws->decoder, bytes, size, answer_ping, ws);
  else if (!ws->decoder.end)
    ws->decoder.end = WSLAY_CODE_ABNORMAL_CLOSURE;
  ws->has_pinged = false;
  if (!ws->is_closing)
    ws->due = gmprt_time_add(gmprt_clock(), ws->ping_interval);
  if (ws->control.bytes)
    make_progress(ws);
}

/* While there is no reader. Returns whether it ended by finding nothing. */
static bool read_ahead(gmprt_ws *ws) {
  char bytes[KEEPER_READ_SIZE];
  for (int i = 0; i < KEEPER_READS && !ws->decoder.end && ws->decoder.whole < MOST_READ_AHEAD;
       i++) {
    size_t size;
    gmprt_status status = gmprt_conn_recv(ws->conn, bytes, sizeof bytes, GMPRT_NOWAIT, &size);
    if (is_interruption(status))
      return status == GMPRT_TIMEOUT;
    feed(ws, status == GMPRT_OK ? bytes : NULL, size);
  }
  return false;
}

static void answer_end(gmprt_ws *ws) {
  if (ws->decoder.end)
    begin_closing(ws, ws->decoder.end, "", 0);
}

/* Turns */

gmprt_status gmprt_ws_take_turn(gmprt_ws *ws, gmprt_ws_turn *turn, gmprt_time deadline) {
  lock(ws);
  if (turn->claims > 0 && !turn->queue && (turn->queue = gmprt_mutex_new(ws->rt)))
    gmprt_mutex_lock(turn->queue, GMPRT_NOWAIT); /* On the holder's behalf. */
  gmprt_mutex *queue = turn->queue;
  bool can_claim = queue || turn->claims == 0;
  turn->claims += can_claim;
  unlock(ws);
  if (!queue)
    return can_claim ? GMPRT_OK : GMPRT_NOMEM;
  gmprt_status status = gmprt_mutex_lock(queue, deadline);
  if (status != GMPRT_OK) {
    lock(ws);
    turn->claims--;
    unlock(ws);
  }
  return status;
}

void gmprt_ws_leave_turn(gmprt_ws *ws, gmprt_ws_turn *turn) {
  lock(ws);
  if (turn->queue)
    gmprt_mutex_unlock(turn->queue);
  turn->claims--;
  if (ws->is_closed)
    ws->due = gmprt_time_add(gmprt_clock(), ws->close_time);
  if (turn == &ws->writer)
    make_progress(ws);
  else
    ws->is_visited = true;
  unlock(ws);
}

/* Writing. The caller of the static functions has the writer's turn. */

/* A peer that takes nothing for as long as a silent one is given is dead. */
static gmprt_status write_all(gmprt_ws *ws, gmprt_time deadline, bool *has_begun) {
  gmprt_time patience = gmprt_time_add(ws->ping_interval, ws->ping_interval);
  for (;;) {
    size_t count;
    gmprt_time until = gmprt_earlier(deadline, gmprt_time_add(gmprt_clock(), patience));
    gmprt_status status = write_some(ws, until, &count);
    *has_begun |= count > 0;
    if (status == GMPRT_TIMEOUT && count > 0 && until < deadline)
      continue;
    if (status == GMPRT_OK || (is_interruption(status) && status != GMPRT_TIMEOUT))
      return status;
    lock(ws);
    lose_output(ws);
    if (status == GMPRT_TIMEOUT)
      shut(ws);
    else if (ws->reader.claims == 0)
      read_ahead(ws); /* The peer may have said why it left. */
    unlock(ws);
    return GMPRT_CLOSED;
  }
}

/* Returns CLOSED if no message may follow. */
static gmprt_status write_queued(gmprt_ws *ws, gmprt_time deadline) {
  for (;;) {
    lock(ws);
    bool has_work = !ws->is_closed && gather(ws);
    bool is_closing = ws->is_closing;
    unlock(ws);
    if (!has_work)
      return is_closing ? GMPRT_CLOSED : GMPRT_OK;
    gmprt_status status = write_all(ws, deadline, &(bool){false});
    if (status != GMPRT_OK)
      return status;
  }
}

static gmprt_status write_message(gmprt_ws *ws, gmprt_ws_message message) {
  enum wslay_opcode opcode = message.is_binary ? WSLAY_BINARY_FRAME : WSLAY_TEXT_FRAME;
  if (!encode(ws, &ws->sending, opcode, message.bytes, message.size))
    return GMPRT_NOMEM;
  bool has_begun = false;
  gmprt_status status = write_all(ws, GMPRT_NEVER, &has_begun);
  if (!has_begun)
    gmprt_buffer_free(&ws->sending);
  return status;
}

gmprt_status gmprt_ws_send(gmprt_ws *ws, gmprt_ws_message message) {
  gmprt_status status = gmprt_ws_take_turn(ws, &ws->writer, GMPRT_NEVER);
  if (status != GMPRT_OK)
    return status;
  status = write_queued(ws, GMPRT_NEVER);
  if (status == GMPRT_OK)
    status = write_message(ws, message);
  gmprt_ws_leave_turn(ws, &ws->writer);
  return status;
}

gmprt_status gmprt_ws_flush(gmprt_ws *ws, gmprt_time deadline) {
  gmprt_status status = gmprt_ws_take_turn(ws, &ws->writer, deadline);
  if (status != GMPRT_OK)
    return status;
  status = write_queued(ws, deadline);
  gmprt_ws_leave_turn(ws, &ws->writer);
  return status;
}

/* Reading */

void gmprt_ws_feed(gmprt_ws *ws, const void *bytes, size_t size) {
  lock(ws);
  feed(ws, bytes, size);
  unlock(ws);
}

/* The peer's close is answered only now, so that the messages before it could still be replied to.
 * What is due waits for a read, since the answer to a ping may have come long ago. */
gmprt_time gmprt_ws_tend(gmprt_ws *ws, bool is_silent) {
  lock(ws);
  answer_end(ws);
  if (is_silent)
    keep_alive(ws, true);
  make_progress(ws);
  gmprt_time due = ws->is_closed || ws->decoder.end ? GMPRT_NOWAIT : ws->due;
  unlock(ws);
  return due;
}

bool gmprt_ws_look_after(gmprt_ws *ws) {
  lock(ws);
  if (ws->reader.claims == 0 && !ws->is_visited && !ws->is_closed) {
    bool is_silent = read_ahead(ws);
    answer_end(ws);
    keep_alive(ws, is_silent);
  } else if (ws->reader.claims == 0 && ws->decoder.whole > 0) {
    keep_alive(ws, false); /* A slow reader of a long backlog sees no ping, but shows it lives. */
  }
  ws->is_visited = false;
  make_progress(ws);
  bool is_open = !ws->is_closed;
  unlock(ws);
  return is_open;
}

/* Closing */

void gmprt_ws_begin_closing(gmprt_ws *ws, int code, const char *reason, size_t size) {
  lock(ws);
  ws->has_told = true;
  begin_closing(ws, code, reason, size);
  make_progress(ws);
  unlock(ws);
}

void gmprt_ws_abort(gmprt_ws *ws) {
  lock(ws);
  shut(ws);
  unlock(ws);
}

int gmprt_ws_code(gmprt_ws *ws) {
  lock(ws);
  int code = ws->code ? ws->code : ws->decoder.end;
  ws->has_told = true;
  unlock(ws);
  return code ? code : WSLAY_CODE_ABNORMAL_CLOSURE;
}

bool gmprt_ws_is_forsaken(gmprt_ws *ws) {
  lock(ws);
  bool is = ws->is_closed && !ws->has_told && ws->reader.claims + ws->writer.claims == 0 &&
            gmprt_clock() >= ws->due;
  ws->has_told |= is;
  unlock(ws);
  return is;
}

void gmprt_ws_release(void *socket) {
  gmprt_ws *ws = socket;
  if (!gmprt_refcount_release(&ws->references))
    return;
  gmprt_ws_forget(ws);
  if (ws->reader.queue)
    gmprt_release(ws->reader.queue);
  if (ws->writer.queue)
    gmprt_release(ws->writer.queue);
  gmprt_release(ws->conn);
  gmprt_ws_decoder_free(&ws->decoder);
  free(ws->sending.bytes);
  free(ws->control.bytes);
  gmprt_thread_mutex_destroy(&ws->lock);
  free(ws);
}
