/* fork_handlers.c: opening a runtime when the system has no memory for its fork handlers. It is a
 * program of its own, since they are added once in a process. */
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "gmprt.h"
#include "platform/thread.h"

static int attempts;

/* Takes the place of the C library's. */
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
int pthread_atfork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
  (void)before, (void)in_parent, (void)in_child;
  return ++attempts == 1 ? ENOMEM : 0;
}

static void open_fails_and_the_next_one_adds_them(void **state) {
  (void)state;
  gmprt_runtime *rt;
  assert_int_equal(gmprt_open(&(gmprt_config){.procs = 1}, &rt), GMPRT_NOMEM);
  for (int i = 0; i < 2; i++) {
    assert_int_equal(gmprt_open(&(gmprt_config){.procs = 1}, &rt), GMPRT_OK);
    assert_int_equal(attempts, 2);
    gmprt_close(rt);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(open_fails_and_the_next_one_adds_them)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
