/* calls.c: the socket calls of gmprt.h. One that blocks parks on the C stack. */
#include "net/socket.h"
#include "sched/clock.h"

static const gmprt_socket_options defaults;

/* `caller` must outlast the operation. */
static gmprt_status run(gmprt_io *io, gmprt_caller *caller, gmprt_time deadline) {
  io->g = gmprt_self(caller);
  io->deadline = gmprt_as_real(io->descriptor->object.rt, deadline);
  return gmprt_io_run(io);
}

static gmprt_status run_and_end(gmprt_io *io, gmprt_time deadline) {
  gmprt_caller caller;
  gmprt_status status = run(io, &caller, deadline);
  gmprt_io_end(io);
  io->g = NULL;
  return status;
}

/* With OK, the caller releases `*out`. */
static gmprt_status look_up(gmprt_runtime *rt, gmprt_endpoint endpoint, bool passive,
                            gmprt_time deadline, gmprt_lookup **out) {
  if ((unsigned)endpoint.family > GMPRT_UNIX)
    return GMPRT_INVALID;
  *out = gmprt_lookup_start(rt, endpoint, passive);
  if (!*out)
    return GMPRT_NOMEM;
  gmprt_caller caller;
  gmprt_g *g = gmprt_self(&caller);
  gmprt_blocking_call *call = &(*out)->blocking_call;
  gmprt_status status = gmprt_blocking_call_result(
      call, gmprt_await(g, gmprt_blocking_call_wait_begin(g, call, deadline)));
  if (status != GMPRT_OK)
    gmprt_release(*out);
  return status;
}

static void *bind_to(gmprt_runtime *rt, gmprt_endpoint at, gmprt_socket_type type,
                     const gmprt_socket_options *options, gmprt_status *status) {
  gmprt_lookup *lookup;
  *status = look_up(rt, at, true, GMPRT_NEVER, &lookup);
  if (*status != GMPRT_OK)
    return NULL;
  void *socket = gmprt_socket_new(lookup, type, options ? options : &defaults, status);
  gmprt_release(lookup);
  return socket;
}

gmprt_status gmprt_listen(gmprt_runtime *rt, gmprt_endpoint at, const gmprt_socket_options *options,
                          gmprt_listener **out) {
  gmprt_status status;
  *out = bind_to(rt, at, GMPRT_SOCKET_STREAM, options, &status);
  return status;
}

gmprt_status gmprt_dial(gmprt_runtime *rt, gmprt_endpoint to, const gmprt_socket_options *options,
                        gmprt_time deadline, gmprt_conn **out) {
  gmprt_caller caller;
  gmprt_dialer dialer = {.options = options ? *options : defaults,
                         .deadline = gmprt_as_real(rt, deadline)};
  gmprt_status status = look_up(rt, to, false, deadline, &dialer.lookup);
  if (status != GMPRT_OK)
    return status;
  dialer.g = gmprt_self(&caller);
  status = gmprt_dial_begin(&dialer);
  while (status == GMPRT_PENDING) {
    gmprt_park(dialer.g);
    status = gmprt_dial_continue(&dialer, gmprt_wait_end(dialer.g));
  }
  gmprt_release(dialer.lookup);
  *out = dialer.conn;
  return status;
}

gmprt_status gmprt_accept(gmprt_listener *listener, gmprt_time deadline, gmprt_conn **out) {
  gmprt_acceptance acceptance = {.io = gmprt_accept_io(listener)};
  gmprt_status status = run_and_end(&acceptance.io, deadline);
  *out = acceptance.conn;
  return status;
}

static gmprt_status read_into(gmprt_conn *conn, gmprt_read read, void *buffer, gmprt_time deadline,
                              size_t *count) {
  gmprt_caller caller;
  read.io = gmprt_read_io(conn);
  gmprt_status status = run(&read.io, &caller, deadline);
  *count = status == GMPRT_OK ? read.size : 0;
  if (*count > 0)
    memcpy(buffer, read.bytes, *count);
  gmprt_read_end(&read, status);
  return status;
}

gmprt_status gmprt_conn_recv(gmprt_conn *conn, void *buffer, size_t size, gmprt_time deadline,
                             size_t *count) {
  gmprt_read read = {.mode = GMPRT_READ_SOME, .count = size, .limit = SIZE_MAX};
  return read_into(conn, read, buffer, deadline, count);
}

gmprt_status gmprt_conn_read(gmprt_conn *conn, void *buffer, size_t size, gmprt_time deadline) {
  gmprt_read read = {.mode = GMPRT_READ_EXACT, .count = size, .limit = SIZE_MAX};
  size_t count;
  return read_into(conn, read, buffer, deadline, &count);
}

gmprt_status gmprt_conn_read_until(gmprt_conn *conn, const char *delimiter, void *buffer,
                                   size_t size, gmprt_time deadline, size_t *count) {
  gmprt_read read = {
      .mode = GMPRT_READ_UNTIL, .count = strlen(delimiter), .limit = size, .delimiter = delimiter};
  return read.count > 0 ? read_into(conn, read, buffer, deadline, count) : GMPRT_INVALID;
}

gmprt_status gmprt_conn_write(gmprt_conn *conn, const void *data, size_t size, gmprt_time deadline,
                              size_t *count) {
  gmprt_piece piece = {data, size};
  gmprt_write write = {.io = gmprt_write_io(conn), .pieces = &piece, .count = 1};
  gmprt_status status = run_and_end(&write.io, deadline);
  if (count)
    *count = write.io.progress;
  return status;
}

gmprt_status gmprt_conn_shutdown(gmprt_conn *conn, gmprt_time deadline) {
  gmprt_io io = gmprt_shutdown_io(conn);
  return run_and_end(&io, deadline);
}

gmprt_status gmprt_udp_open(gmprt_runtime *rt, gmprt_endpoint at,
                            const gmprt_socket_options *options, gmprt_udp **out) {
  gmprt_status status = GMPRT_INVALID;
  if (at.family != GMPRT_UNIX)
    *out = bind_to(rt, at, GMPRT_SOCKET_DATAGRAM, options, &status);
  return status;
}

gmprt_status gmprt_udp_send(gmprt_udp *udp, const void *data, size_t size, gmprt_endpoint to,
                            gmprt_time deadline) {
  gmprt_runtime *rt = ((gmprt_object *)udp)->rt;
  gmprt_lookup *lookup;
  gmprt_status status =
      to.family == GMPRT_UNIX ? GMPRT_INVALID : look_up(rt, to, false, deadline, &lookup);
  if (status != GMPRT_OK)
    return status;
  gmprt_datagram datagram = {
      .io = gmprt_udp_send_io(udp), .bytes = data, .size = size, .to = lookup};
  status = run_and_end(&datagram.io, deadline);
  gmprt_release(lookup);
  return status;
}

gmprt_status gmprt_udp_recv(gmprt_udp *udp, void *buffer, size_t size, gmprt_time deadline,
                            size_t *count, gmprt_name *from) {
  gmprt_caller caller;
  gmprt_datagram datagram = {.io = gmprt_udp_receive_io(udp)};
  gmprt_status status = run(&datagram.io, &caller, deadline);
  *count = datagram.size < size ? datagram.size : size;
  if (*count > 0)
    memcpy(buffer, datagram.bytes, *count);
  gmprt_io_end(&datagram.io);
  if (status == GMPRT_OK && from)
    gmprt_address_name(&datagram.from, from);
  return datagram.size > size ? GMPRT_TOO_LONG : status;
}

static gmprt_status name_end(gmprt_descriptor *descriptor, bool of_peer, gmprt_name *out) {
  gmprt_status status = gmprt_descriptor_pin(descriptor);
  if (status != GMPRT_OK)
    return status;
  gmprt_address address;
  status = gmprt_socket_address(descriptor->fd, of_peer, &address);
  gmprt_descriptor_unpin(descriptor);
  if (status == GMPRT_OK)
    gmprt_address_name(&address, out);
  return status;
}

gmprt_status gmprt_socket_name(void *socket, gmprt_name *out) {
  return name_end(socket, false, out);
}

gmprt_status gmprt_conn_peer(gmprt_conn *conn, gmprt_name *out) {
  if (conn->kind != GMPRT_CONN_TCP)
    return name_end(&conn->descriptor, true, out);
  gmprt_address_name(&(gmprt_address){.as.ip = conn->peer, .size = sizeof conn->peer}, out);
  return GMPRT_OK;
}

void gmprt_socket_close(void *socket) { gmprt_descriptor_close(NULL, socket); }

gmprt_status gmprt_wait_fd(gmprt_runtime *rt, int fd, bool writable, gmprt_time deadline) {
  gmprt_direction direction = writable ? GMPRT_WRITE : GMPRT_READ;
  gmprt_fd foreign = gmprt_fd_from_number(fd);
  gmprt_status status = gmprt_fd_check(foreign, direction);
  if (status != GMPRT_PENDING)
    return status;
  gmprt_descriptor *descriptor;
  status = deadline == GMPRT_NOWAIT ? GMPRT_TIMEOUT : gmprt_foreign_new(rt, foreign, &descriptor);
  if (status != GMPRT_OK)
    return status;
  gmprt_io io = gmprt_readiness_io(descriptor, direction);
  status = run_and_end(&io, deadline);
  gmprt_release(descriptor);
  return status;
}

void gmprt_close_fd(int fd) { gmprt_fd_close(gmprt_fd_from_number(fd)); }
