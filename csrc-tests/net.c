/* net.c: sockets from C goroutines and plain threads, pipes, and the poller's contract. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>
#ifdef _WIN32
#include "platform/windows/win32.h"
#else
#include <poll.h>
#endif

#include <cmocka.h>

#include "net/socket.h"

#define CLIENTS 50
#define ROUNDS 20

static gmprt_runtime *rt;
static gmprt_listener *listener;
static gmprt_endpoint address;
static gmprt_chan *results; /* Goroutines report here, as only the test's own thread may assert. */

static int set_up(void **state) {
  (void)state;
  gmprt_name name;
  assert_int_equal(gmprt_open(&(gmprt_config){.procs = 2}, &rt), GMPRT_OK);
  address = (gmprt_endpoint){.host = "127.0.0.1"};
  assert_int_equal(gmprt_listen(rt, address, NULL, &listener), GMPRT_OK);
  assert_int_equal(gmprt_socket_name(listener, &name), GMPRT_OK);
  assert_string_equal(name.host, address.host);
  address.port = name.port;
  results = gmprt_chan_new(rt, 2 * CLIENTS + 1);
  return 0;
}

static int tear_down(void **state) {
  (void)state;
  gmprt_close(rt);
  gmprt_release(listener);
  gmprt_release(results);
  return 0;
}

static void report(int64_t result) { gmprt_chan_send(results, gmprt_integer(result), GMPRT_NEVER); }

static int64_t next_result(void) {
  gmprt_value value;
  assert_int_equal(gmprt_chan_recv(results, &value, GMPRT_NEVER), GMPRT_OK);
  return value.as.integer;
}

static gmprt_time soon(void) { return gmprt_now(rt) + 2 * GMPRT_MILLISECOND; }

static void echo(void *conn) {
  char buffer[64];
  size_t count;
  gmprt_status status;
  while ((status = gmprt_conn_recv(conn, buffer, sizeof buffer, GMPRT_NEVER, &count)) == GMPRT_OK)
    gmprt_conn_write(conn, buffer, count, GMPRT_NEVER, NULL);
  gmprt_release(conn);
  report(status == GMPRT_EOF);
}

static void serve(void *unused) {
  (void)unused;
  gmprt_conn *conn;
  gmprt_status status;
  while ((status = gmprt_accept(listener, GMPRT_NEVER, &conn)) == GMPRT_OK)
    gmprt_go(rt, echo, conn);
  report(status);
}

static void call(void *unused) {
  (void)unused;
  gmprt_conn *conn = NULL;
  bool ok = gmprt_dial(rt, address, NULL, GMPRT_NEVER, &conn) == GMPRT_OK;
  for (uintptr_t i = 0; ok && i < ROUNDS; i++) {
    uintptr_t sent = (uintptr_t)conn + i;
    uintptr_t got = 0;
    ok = gmprt_conn_write(conn, &sent, sizeof sent, GMPRT_NEVER, NULL) == GMPRT_OK &&
         gmprt_conn_read(conn, &got, sizeof got, GMPRT_NEVER) == GMPRT_OK && got == sent;
  }
  if (conn)
    gmprt_release(conn);
  report(ok);
}

static void goroutines_echo(void **state) {
  (void)state;
  assert_int_equal(gmprt_go(rt, serve, NULL), GMPRT_OK);
  for (int i = 0; i < CLIENTS; i++)
    assert_int_equal(gmprt_go(rt, call, NULL), GMPRT_OK);
  for (int i = 0; i < 2 * CLIENTS; i++)
    assert_true(next_result() == 1);
  gmprt_socket_close(listener);
  assert_true(next_result() == GMPRT_CLOSED);
}

static void *write_later(void *conn) {
  usleep(20000); /* Lets the runtime fall asleep first; the test holds either way. */
  gmprt_conn_write(conn, "line\r\nand more", 14, GMPRT_NEVER, NULL);
  gmprt_conn_shutdown(conn, GMPRT_NEVER);
  return NULL;
}

static void plain_threads_wait(void **state) {
  (void)state;
  gmprt_conn *client, *server;
  char line[16];
  size_t count;
  assert_int_equal(gmprt_accept(listener, soon(), &server), GMPRT_TIMEOUT);
  gmprt_endpoint by_name = {.host = "localhost", .port = address.port};
  assert_int_equal(gmprt_dial(rt, by_name, NULL, GMPRT_NEVER, &client), GMPRT_OK);
  assert_int_equal(gmprt_accept(listener, GMPRT_NEVER, &server), GMPRT_OK);
  assert_int_equal(gmprt_conn_write(client, "a ", 2, GMPRT_NEVER, NULL), GMPRT_OK);
  assert_int_equal(gmprt_conn_read(server, line, 3, soon()), GMPRT_TIMEOUT);

  pthread_t writer;
  assert_int_equal(pthread_create(&writer, NULL, write_later, client), 0);
  assert_int_equal(gmprt_conn_read_until(server, "\r\n", line, sizeof line, GMPRT_NEVER, &count),
                   GMPRT_OK);
  assert_int_equal(count, 8);
  assert_memory_equal(line, "a line\r\n", 8);
  assert_int_equal(gmprt_conn_read_until(server, "\n", line, 4, GMPRT_NEVER, &count),
                   GMPRT_TOO_LONG);
  assert_int_equal(gmprt_conn_read(server, line, 9, GMPRT_NEVER), GMPRT_EOF);
  assert_int_equal(gmprt_conn_read(server, line, 8, GMPRT_NEVER), GMPRT_OK);
  pthread_join(writer, NULL);
  gmprt_release(client);
  gmprt_release(server);
}

static void failures_carry_errno(void **state) {
  (void)state;
  gmprt_conn *conn;
  gmprt_socket_close(listener);
  gmprt_status status = gmprt_dial(rt, address, NULL, GMPRT_NEVER, &conn);
  assert_int_equal(gmprt_errno(status), ECONNREFUSED);
  assert_string_equal(gmprt_strerror(status), "Connection refused");
  assert_int_equal(gmprt_errno(GMPRT_TIMEOUT), 0);
}

static void datagrams(void **state) {
  (void)state;
  gmprt_udp *udp;
  gmprt_name name, from;
  char buffer[4];
  size_t count;
  assert_int_equal(gmprt_udp_open(rt, (gmprt_endpoint){.host = "127.0.0.1"}, NULL, &udp), GMPRT_OK);
  assert_int_equal(gmprt_socket_name(udp, &name), GMPRT_OK);
  gmprt_endpoint itself = {.host = name.host, .port = name.port};
  assert_int_equal(gmprt_udp_send(udp, "ping", 4, itself, GMPRT_NEVER), GMPRT_OK);
  assert_int_equal(gmprt_udp_send(udp, "too long", 8, itself, GMPRT_NEVER), GMPRT_OK);
  assert_int_equal(gmprt_udp_recv(udp, buffer, 4, GMPRT_NEVER, &count, &from), GMPRT_OK);
  assert_memory_equal(buffer, "ping", 4);
  assert_int_equal(from.port, name.port);
  assert_int_equal(gmprt_udp_recv(udp, buffer, 4, GMPRT_NEVER, &count, NULL), GMPRT_TOO_LONG);
  assert_int_equal(gmprt_udp_recv(udp, buffer, 4, soon(), &count, NULL), GMPRT_TIMEOUT);
  gmprt_release(udp);
}

#ifndef _WIN32 /* Its pipes are only for children: see spec/process. */
static void open_pipe(int ends[2]) {
  assert_int_equal(pipe(ends), 0);
  for (int i = 0; i < 2; i++)
    assert_int_equal(fcntl(ends[i], F_SETFL, O_NONBLOCK), 0);
}

static void pipes_are_connections(void **state) {
  (void)state;
  int ends[2];
  char byte;
  signal(SIGPIPE, SIG_DFL);
  open_pipe(ends);
  gmprt_conn *in = gmprt_conn_new(rt, ends[0], GMPRT_CONN_PIPE, NULL);
  gmprt_conn *out = gmprt_conn_new(rt, ends[1], GMPRT_CONN_PIPE, NULL);
  assert_int_equal(gmprt_wait_fd(rt, ends[0], false, soon()), GMPRT_TIMEOUT);
  assert_int_equal(gmprt_conn_write(out, "x", 1, GMPRT_NEVER, NULL), GMPRT_OK);
  assert_int_equal(gmprt_wait_fd(rt, ends[0], false, GMPRT_NEVER), GMPRT_OK);
  assert_int_equal(gmprt_conn_read(in, &byte, 1, GMPRT_NEVER), GMPRT_OK);
  gmprt_release(in);
  assert_int_equal(gmprt_errno(gmprt_conn_write(out, "x", 1, GMPRT_NEVER, NULL)), EPIPE);
  gmprt_release(out);
}
#endif

static void deliver(gmprt_conn *from, gmprt_conn *to, const char *text) {
  int fd = (int)gmprt_fd_number(((gmprt_descriptor *)to)->fd);
  assert_int_equal(gmprt_conn_write(from, text, strlen(text), GMPRT_NEVER, NULL), GMPRT_OK);
  assert_int_equal(gmprt_wait_fd(rt, fd, false, GMPRT_NEVER), GMPRT_OK);
}

/* A delimiter planted among bytes already searched shows whether they are searched again. */
static void polling_searches_once(void **state) {
  (void)state;
  char line[16];
  size_t count;
  gmprt_conn *in, *out;
  assert_int_equal(gmprt_dial(rt, address, NULL, GMPRT_NEVER, &out), GMPRT_OK);
  assert_int_equal(gmprt_accept(listener, GMPRT_NEVER, &in), GMPRT_OK);
  deliver(out, in, "abcde");
  assert_int_equal(gmprt_conn_read_until(in, "\n", line, sizeof line, GMPRT_NOWAIT, &count),
                   GMPRT_TIMEOUT);
  assert_int_equal(gmprt_conn_read(in, line, 1, GMPRT_NOWAIT), GMPRT_OK);
  in->buffer.bytes[in->buffer.start + 1] = '\n';
  deliver(out, in, "\n");
  assert_int_equal(gmprt_conn_read_until(in, "\n", line, sizeof line, GMPRT_NOWAIT, &count),
                   GMPRT_OK);
  assert_int_equal(count, 5);
  gmprt_release(in);
  gmprt_release(out);
}

static bool is_readable(gmprt_fd fd, int milliseconds) {
#ifdef _WIN32
  return WaitForSingleObject(gmprt_fd_handle(fd), (DWORD)milliseconds) == WAIT_OBJECT_0;
#else
  return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, milliseconds) == 1;
#endif
}

static void host_descriptor_shows_work(void **state) {
  (void)state;
  gmprt_poller *poller = gmprt_poller_new();
  gmprt_batch ready = {0};
  gmprt_fd fd;
  assert_int_equal(gmprt_pollset_fd(gmprt_poller_set(poller), &fd), GMPRT_OK);
  assert_false(is_readable(fd, 0));

  gmprt_time when = gmprt_clock() + GMPRT_MILLISECOND;
  gmprt_pollset_set_alarm(gmprt_poller_set(poller), when);
  assert_true(is_readable(fd, -1) && gmprt_clock() >= when);
  gmprt_poller_poll(poller, gmprt_clock() + GMPRT_MILLISECOND, &ready);
  assert_true(is_readable(fd, 0));
  gmprt_pollset_set_alarm(gmprt_poller_set(poller), GMPRT_NEVER);
  assert_false(is_readable(fd, 0));

  gmprt_poller_interrupt(poller);
  assert_true(is_readable(fd, -1));
  gmprt_poller_poll(poller, GMPRT_NEVER, &ready);
  gmprt_pollset_set_alarm(gmprt_poller_set(poller), GMPRT_NEVER);
  assert_false(is_readable(fd, 0));

  gmprt_descriptor *descriptor = (gmprt_descriptor *)listener;
  gmprt_watch *watch = gmprt_watch_new(poller, descriptor);
  gmprt_conn *conn;
  assert_int_equal(gmprt_watch_arm(watch, GMPRT_READ), GMPRT_OK);
  assert_false(is_readable(fd, 0));
  assert_int_equal(gmprt_dial(rt, address, NULL, GMPRT_NEVER, &conn), GMPRT_OK);
  assert_true(is_readable(fd, -1));
  gmprt_poller_poll(poller, GMPRT_NOWAIT, &ready);
  assert_int_equal(descriptor->events[GMPRT_READ], 1);
  gmprt_pollset_set_alarm(gmprt_poller_set(poller), GMPRT_NEVER);
  assert_false(is_readable(fd, 0));
  gmprt_watch_retire(watch);
  gmprt_poller_free(poller);
  gmprt_release(conn);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
  const struct CMUnitTest tests[] = {
      TEST(goroutines_echo),       TEST(plain_threads_wait),
      TEST(failures_carry_errno),  TEST(datagrams),
      TEST(polling_searches_once), TEST(host_descriptor_shows_work),
#ifndef _WIN32
      TEST(pipes_are_connections),
#endif
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
