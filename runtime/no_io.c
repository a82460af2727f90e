/* no_io.c: what a build with GMP_IO off has in place of net/, process/ and the timeline.
 *
 * Every public function is still there, so that one header and one table of imports serve both
 * builds. No socket, listener or trace can come to exist, so the rest has nothing to do.
 */
#include "net/conn.h"
#include "process/signals.h"
#include "sched/hooks.h"
#include "trace/trace.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

gmprt_status gmprt_listen(gmprt_runtime *rt, gmprt_endpoint at, const gmprt_socket_options *options,
                          gmprt_listener **out) {
  return GMPRT_NO_IO;
}

gmprt_status gmprt_dial(gmprt_runtime *rt, gmprt_endpoint to, const gmprt_socket_options *options,
                        gmprt_time deadline, gmprt_conn **out) {
  return GMPRT_NO_IO;
}

gmprt_status gmprt_udp_open(gmprt_runtime *rt, gmprt_endpoint at,
                            const gmprt_socket_options *options, gmprt_udp **out) {
  return GMPRT_NO_IO;
}

gmprt_status gmprt_accept(gmprt_listener *listener, gmprt_time deadline, gmprt_conn **out) {
  return GMPRT_NO_IO;
}

gmprt_status gmprt_conn_recv(gmprt_conn *conn, void *buffer, size_t size, gmprt_time deadline,
                             size_t *count) {
  return GMPRT_NO_IO;
}

gmprt_status gmprt_conn_read(gmprt_conn *conn, void *buffer, size_t size, gmprt_time deadline) {
  return GMPRT_NO_IO;
}

gmprt_status gmprt_conn_read_until(gmprt_conn *conn, const char *delimiter, void *buffer,
                                   size_t size, gmprt_time deadline, size_t *count) {
  return GMPRT_NO_IO;
}

gmprt_status gmprt_conn_write(gmprt_conn *conn, const void *data, size_t size, gmprt_time deadline,
                              size_t *count) {
  return GMPRT_NO_IO;
}

gmprt_status gmprt_conn_shutdown(gmprt_conn *conn, gmprt_time deadline) { return GMPRT_NO_IO; }

gmprt_status gmprt_conn_peer(gmprt_conn *conn, gmprt_name *out) { return GMPRT_NO_IO; }

gmprt_status gmprt_udp_send(gmprt_udp *udp, const void *data, size_t size, gmprt_endpoint to,
                            gmprt_time deadline) {
  return GMPRT_NO_IO;
}

gmprt_status gmprt_udp_recv(gmprt_udp *udp, void *buffer, size_t size, gmprt_time deadline,
                            size_t *count, gmprt_name *from) {
  return GMPRT_NO_IO;
}

gmprt_status gmprt_socket_name(void *socket, gmprt_name *out) { return GMPRT_NO_IO; }

gmprt_status gmprt_wait_fd(gmprt_runtime *rt, int fd, bool writable, gmprt_time deadline) {
  return GMPRT_NO_IO;
}

void gmprt_socket_close(void *socket) {}
void gmprt_linger_wait(const gmprt_runtime *rt) {}

bool gmprt_signals_listen(gmprt_signal_listener *listener, gmprt_signal_set set) {
  return set == 0;
}

const struct gmprt_trace_ops gmprt_trace_hooks = {0};
void gmprt_trace_relabel(gmprt_heap *heap) {}

void gmprt_close_fd(int fd) {}
