/* dial.c: connects to the first of a host's addresses that answers.
 *
 * An address that drops packets must not hold up the rest. So the first round gives each one only a
 * short time, and a second round shares what is left among those that were merely slow.
 */
#include <errno.h>

#include "net/socket.h"

#define MAX_ADDRESSES 64                              /* The bits of `slow`. */
#define FIRST_SPIN_BACKOFF (1500 * GMPRT_MILLISECOND) /* Enough to send a lost SYN again. */
#define BACKLOG_PAUSE (2 * GMPRT_MILLISECOND)

static size_t address_count(const gmprt_dialer *dialer) {
  return dialer->lookup->count < MAX_ADDRESSES ? dialer->lookup->count : MAX_ADDRESSES;
}

static size_t present_index(const gmprt_dialer *dialer) {
  return dialer->tried % address_count(dialer);
}

static gmprt_status connect_failed(gmprt_io *io, int error) {
  if (error == EINPROGRESS || error == EALREADY || error == EINTR)
    /* On loopback the handshake is over by now, and asking again is cheaper than waiting. */
    return io->progress++ == 0 ? GMPRT_AGAIN : GMPRT_PENDING;
  if (error != EAGAIN || ((gmprt_conn *)io->descriptor)->kind != GMPRT_CONN_UNIX)
    return gmprt_system_status(error);
  /* The listener's backlog is full, and no event will say when it has room. */
  io->pause_until = gmprt_io_deadline(BACKLOG_PAUSE);
  return GMPRT_PENDING;
}

/* Calling connect again reports how the first call went. */
static gmprt_status attempt_connect(gmprt_io *io) {
  gmprt_dialer *dialer = gmprt_container_of(io, gmprt_dialer, io);
  const gmprt_address *address = &dialer->lookup->addresses[present_index(dialer)];
  if (connect(io->descriptor->fd, &address->as.any, address->size) == 0 || errno == EISCONN)
    return GMPRT_OK;
  return connect_failed(io, errno);
}

static gmprt_time present_deadline(const gmprt_dialer *dialer) {
  size_t count = address_count(dialer);
  bool is_first_round = dialer->tried < count;
  gmprt_time rivals = __builtin_popcountll(dialer->slow) +
                      (is_first_round ? (gmprt_time)(count - dialer->tried - 1) : 0);
  if (rivals == 0 || dialer->deadline == GMPRT_NOWAIT)
    return dialer->deadline;
  gmprt_time now = gmprt_clock();
  gmprt_time share = (dialer->deadline - now) / (rivals + 1);
  return now + (is_first_round ? gmprt_earlier(share, FIRST_SPIN_BACKOFF) : share);
}

static gmprt_status try_present(gmprt_dialer *dialer) {
  const gmprt_address *address = &dialer->lookup->addresses[present_index(dialer)];
  int fd;
  gmprt_status status = gmprt_socket_open(address, SOCK_STREAM, &dialer->options, &fd);
  if (status != GMPRT_OK)
    return status;
  gmprt_conn_kind kind = address->as.any.sa_family == AF_UNIX ? GMPRT_CONN_UNIX : GMPRT_CONN_TCP;
  dialer->conn = gmprt_conn_new(dialer->lookup->blocking_call.object.rt, fd, kind, address);
  if (!dialer->conn || !(dialer->conn->requests = calloc(1, sizeof(gmprt_requests))))
    return GMPRT_NOMEM;
  dialer->io = gmprt_io_make(&dialer->conn->descriptor, GMPRT_WRITE, "dial", attempt_connect);
  dialer->io.g = dialer->g;
  dialer->io.deadline = present_deadline(dialer);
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

/* Notes why the present address failed. Returns whether another could do better. */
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

static gmprt_status settle(gmprt_dialer *dialer, gmprt_status status) {
  while (status != GMPRT_PENDING && status != GMPRT_OK) {
    if (dialer->conn)
      gmprt_release(dialer->conn);
    dialer->conn = NULL;
    if (!note_failure(dialer, status))
      return status;
    if (!choose_next(dialer))
      return dialer->failure != GMPRT_OK ? dialer->failure : status;
    status = try_present(dialer);
  }
  if (status == GMPRT_OK)
    gmprt_io_end(&dialer->io);
  return status;
}

gmprt_status gmprt_dial_begin(gmprt_dialer *dialer) { return settle(dialer, try_present(dialer)); }

gmprt_status gmprt_dial_continue(gmprt_dialer *dialer, gmprt_status woken) {
  return settle(dialer, gmprt_io_continue(&dialer->io, woken));
}
