/* dial.c: connects to the first of a host's addresses that answers.
 *
 * An address that drops packets must not hold up the rest. So the first round gives each one only a
 * short time, and a second round shares what is left among those that were merely slow.
 */
#include "net/socket.h"

#define MAX_ADDRESSES 64                               /* The bits of `slow`. */
#define FIRST_ROUND_TIMEOUT (1500 * GMPRT_MILLISECOND) /* Enough to send a lost SYN again. */
#define BACKLOG_PAUSE (2 * GMPRT_MILLISECOND) /* While a Unix listener's backlog is full. */

static size_t address_count(const gmprt_dialer *dialer) {
  return dialer->lookup->count < MAX_ADDRESSES ? dialer->lookup->count : MAX_ADDRESSES;
}

static const gmprt_address *current_address(const gmprt_dialer *dialer) {
  return &dialer->lookup->addresses[dialer->tried % address_count(dialer)];
}

static gmprt_status attempt_connect(gmprt_io *io) {
  gmprt_dialer *dialer = gmprt_container_of(io, gmprt_dialer, io);
  gmprt_status status = gmprt_socket_connect(io->descriptor->fd, current_address(dialer));
  /* On loopback the handshake is over by now, and asking again is cheaper than waiting. */
  if (status == GMPRT_PENDING && io->progress++ == 0)
    return GMPRT_AGAIN;
  if (status != GMPRT_EAGAIN || dialer->conn->kind != GMPRT_CONN_UNIX)
    return status;
  io->pause_until = gmprt_io_deadline(BACKLOG_PAUSE);
  return GMPRT_PENDING;
}

/* An equal share of the time that is left, among the addresses that are still to be tried. */
static gmprt_time current_deadline(const gmprt_dialer *dialer) {
  size_t count = address_count(dialer);
  bool is_first_round = dialer->tried < count;
  gmprt_time others = __builtin_popcountll(dialer->slow) +
                      (is_first_round ? (gmprt_time)(count - dialer->tried - 1) : 0);
  if (others == 0 || dialer->deadline == GMPRT_NOWAIT)
    return dialer->deadline;
  gmprt_time now = gmprt_clock();
  gmprt_time share = (dialer->deadline - now) / (others + 1);
  return now + (is_first_round ? gmprt_earlier(share, FIRST_ROUND_TIMEOUT) : share);
}

static gmprt_status try_current(gmprt_dialer *dialer) {
  const gmprt_address *address = current_address(dialer);
  gmprt_fd fd;
  gmprt_status status = gmprt_socket_open(address, GMPRT_SOCKET_STREAM, &dialer->options, &fd);
  if (status != GMPRT_OK)
    return status;
  gmprt_conn_kind kind =
      gmprt_address_family(address) == GMPRT_UNIX ? GMPRT_CONN_UNIX : GMPRT_CONN_TCP;
  dialer->conn = gmprt_conn_new(dialer->lookup->blocking_call.object.rt, fd, kind, address);
  if (!dialer->conn || !(dialer->conn->requests = calloc(1, sizeof(gmprt_requests))))
    return GMPRT_NOMEM;
  dialer->io = gmprt_io_make(&dialer->conn->descriptor, GMPRT_WRITE, "dial", attempt_connect);
  dialer->io.g = dialer->g;
  dialer->io.deadline = current_deadline(dialer);
  return gmprt_io_begin(&dialer->io);
}

/* Moves on to the next address that deserves a try, or returns false. */
static bool choose_next(gmprt_dialer *dialer) {
  size_t count = address_count(dialer);
  if (++dialer->tried < count)
    return true;
  if (!dialer->slow)
    return false;
  dialer->tried = count + (size_t)__builtin_ctzll(dialer->slow);
  dialer->slow &= dialer->slow - 1;
  return true;
}

/* Notes why the current address failed. Returns whether another could do better. */
static bool note_failure(gmprt_dialer *dialer, gmprt_status status) {
  if (status == GMPRT_TIMEOUT) {
    if (dialer->tried < address_count(dialer))
      dialer->slow |= (uint64_t)1 << dialer->tried;
    return dialer->io.deadline < dialer->deadline;
  }
  if (dialer->failure == GMPRT_OK)
    dialer->failure = status;
  return gmprt_errno(status) != 0 && !gmprt_is_shortage(status);
}

/* Takes the status of the current address, and tries the next ones for as long as they fail. */
static gmprt_status advance(gmprt_dialer *dialer, gmprt_status status) {
  while (status != GMPRT_PENDING && status != GMPRT_OK) {
    if (dialer->conn)
      gmprt_release(dialer->conn);
    dialer->conn = NULL;
    if (!note_failure(dialer, status))
      return status;
    if (!choose_next(dialer))
      return dialer->failure != GMPRT_OK ? dialer->failure : status;
    status = try_current(dialer);
  }
  if (status == GMPRT_OK)
    gmprt_io_end(&dialer->io);
  return status;
}

gmprt_status gmprt_dial_begin(gmprt_dialer *dialer) { return advance(dialer, try_current(dialer)); }

gmprt_status gmprt_dial_continue(gmprt_dialer *dialer, gmprt_status woken) {
  return advance(dialer, gmprt_io_continue(&dialer->io, woken));
}
