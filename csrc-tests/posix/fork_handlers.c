/* fork_handlers.c: calls for whose fork handlers the system has no memory. It is a program of its
 * own, since they are added once in a process. */
#include <errno.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "gmprt.h"
#include "platform/process.h"
#include "platform/thread.h"
#include "process/signals.h"

/* The call that makes it 1 fails, so none does until a test clears it. */
static int attempts = 1;

/* Takes the place of the C library's. Clang's TSan calls it before it can run instrumented code. */
#if __has_attribute(disable_sanitizer_instrumentation)
__attribute__((disable_sanitizer_instrumentation))
#endif
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
int pthread_atfork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
  (void)before, (void)in_parent, (void)in_child;
  return ++attempts == 1 ? ENOMEM : 0;
}

static void open_fails_and_the_next_one_adds_them(void **state) {
  (void)state;
  gmprt_runtime *rt;
  attempts = 0;
  assert_int_equal(gmprt_open(&(gmprt_config){.procs = 1}, &rt), GMPRT_NOMEM);
  for (int i = 0; i < 2; i++) {
    assert_int_equal(gmprt_open(&(gmprt_config){.procs = 1}, &rt), GMPRT_OK);
    assert_int_equal(attempts, 2);
    gmprt_close(rt);
  }
}

static void so_does_listening_for_a_signal(void **state) {
  (void)state;
  gmprt_signal_listener listener = {0};
  gmprt_signal_set set = (gmprt_signal_set)1 << SIGUSR1;
  attempts = 0;
  assert_false(gmprt_signals_listen(&listener, set));
  assert_true(gmprt_signals_listen(&listener, set));
  assert_true(gmprt_signals_listen(&listener, 0));
  assert_int_equal(attempts, 2);
}

static void so_does_starting_a_program(void **state) {
  (void)state;
  gmprt_command command = {0};
  gmprt_process child;
  bool bad_directory;
  assert_true(gmprt_buffer_append(&command.arguments, "true", sizeof "true"));
  attempts = 0;
  assert_int_equal(gmprt_process_start(&command, &child, &bad_directory), GMPRT_NOMEM);
  assert_int_equal(gmprt_process_start(&command, &child, &bad_directory), GMPRT_OK);
  assert_int_equal(attempts, 2);
  assert_int_equal(gmprt_process_wait(&child, &(gmprt_exit){0}), GMPRT_OK);
  gmprt_process_reap(&child);
  gmprt_command_clear(&command);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(open_fails_and_the_next_one_adds_them),
                                     cmocka_unit_test(so_does_listening_for_a_signal),
                                     cmocka_unit_test(so_does_starting_a_program)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
