/* parallel_for.c: gmprt_parallel_for from plain threads and from goroutines, with 1, 2 and 8 Ps. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "gmprt.h"

enum { MOST = 1000, SIDE = 12, CALLERS = 4, ROUNDS = 20 };

static gmprt_runtime *rt;
static int procs;
static atomic_int faults; /* cmocka's assertions work only on the test's own thread. */

static void expect(bool condition) { faults += !condition; }

static int open_runtime(void **state) {
  procs = *(int *)*state;
  faults = 0;
  return gmprt_open(&(gmprt_config){.procs = procs}, &rt);
}

static int close_runtime(void **state) {
  (void)state;
  gmprt_close(rt);
  return faults;
}

/* The visits are plain writes, so ThreadSanitizer checks that the caller may read them. */
typedef struct tally {
  size_t count, grain;
  int visits[MOST];
} tally;

static void visit(void *argument, size_t begin, size_t end) {
  tally *self = argument;
  expect(begin < end && end <= self->count);
  expect(end - begin >= self->grain || end - begin == self->count);
  for (size_t i = begin; i < end; i++)
    self->visits[i]++;
}

static void check_loop(size_t count, size_t grain, void (*fn)(void *, size_t, size_t)) {
  tally self = {count, grain};
  gmprt_parallel_for(rt, count, grain, fn, &self);
  for (size_t i = 0; i < MOST; i++)
    expect(self.visits[i] == (i < count));
}

static void visits_each_index_once(void **state) {
  static const size_t sizes[] = {0, 1, 2, 3, 7, 64, 255, MOST, SIZE_MAX};
  enum { SIZES = sizeof sizes / sizeof *sizes };
  (void)state;
  for (int round = 0; round < ROUNDS; round++)
    for (int count = 0; count < SIZES - 1; count++)
      for (int grain = 0; grain < SIZES; grain++)
        check_loop(sizes[count], sizes[grain], visit);
}

static void add_length(void *sum, size_t begin, size_t end) {
  *(atomic_size_t *)sum += end - begin;
}

static void covers_the_longest_loop(void **state) {
  atomic_size_t sum = 0;
  (void)state;
  gmprt_parallel_for(rt, SIZE_MAX, 0, add_length, &sum);
  assert_true(sum == SIZE_MAX);
}

/* The sleep makes the loop a long one, and has the caller wait for helpers that are parked. */
static void visit_slowly(void *argument, size_t begin, size_t end) {
  expect(gmprt_sleep_until(rt, gmprt_now(rt) + GMPRT_MILLISECOND / 10) == GMPRT_OK);
  visit(argument, begin, end);
}

static void visit_nested(void *argument, size_t begin, size_t end) {
  for (size_t i = begin; i < end; i++)
    check_loop(SIDE, 0, i % 2 ? visit : visit_slowly);
  visit(argument, begin, end);
}

static void call_nested(void *finished) {
  check_loop(SIDE, 0, visit_nested);
  expect(gmprt_waitgroup_add(finished, -1) == GMPRT_OK);
}

static void nests_in_threads_and_goroutines(void **state) {
  gmprt_waitgroup *finished = gmprt_waitgroup_new(rt);
  (void)state;
  assert_int_equal(gmprt_waitgroup_add(finished, CALLERS), GMPRT_OK);
  for (int i = 1; i < CALLERS; i++)
    assert_int_equal(gmprt_go(rt, call_nested, finished), GMPRT_OK);
  call_nested(finished);
  assert_int_equal(gmprt_waitgroup_wait(finished, GMPRT_NEVER), GMPRT_OK);
  gmprt_release(finished);
}

typedef struct meeting {
  gmprt_waitgroup *arrivals;
  atomic_int inside, arrived;
} meeting;

static void meet(void *argument, size_t begin, size_t end) {
  meeting *self = argument;
  (void)begin, (void)end;
  expect(++self->inside <= procs);
  if (self->arrived++ < procs)
    expect(gmprt_waitgroup_add(self->arrivals, -1) == GMPRT_OK);
  expect(gmprt_waitgroup_wait(self->arrivals, gmprt_now(rt) + 60 * GMPRT_SECOND) == GMPRT_OK);
  self->inside--;
}

/* A runtime's first loop is always shared, so here the ranges may wait for one another. */
static void runs_as_many_ranges_at_once_as_there_are_procs(void **state) {
  meeting self = {gmprt_waitgroup_new(rt)};
  (void)state;
  assert_int_equal(gmprt_waitgroup_add(self.arrivals, procs), GMPRT_OK);
  gmprt_parallel_for(rt, MOST, 0, meet, &self);
  gmprt_release(self.arrivals);
}

typedef struct calls {
  gmprt_time pause;
  atomic_int count;
} calls;

static void count_call(void *argument, size_t begin, size_t end) {
  calls *self = argument;
  (void)begin, (void)end;
  self->count++;
  if (self->pause > 0)
    expect(gmprt_sleep_until(rt, gmprt_now(rt) + self->pause) == GMPRT_OK);
}

static int ranges_of_loop(gmprt_time pause) {
  calls self = {pause};
  gmprt_parallel_for(rt, MOST, 0, count_call, &self);
  return self.count;
}

/* A short loop is a sample and then the rest. A busy machine may make any one loop long. */
static void keeps_a_short_loop_whole_until_it_grows(void **state) {
  (void)state;
  while (ranges_of_loop(0) > 2)
    continue;
  assert_true(procs == 1 || ranges_of_loop(GMPRT_MILLISECOND / 10) > 2);
}

int main(void) {
  static int settings[] = {1, 2, 8};
  int failures = 0;
  for (int *each = settings; each < settings + 3; each++) {
#define TEST(name) cmocka_unit_test_prestate_setup_teardown(name, open_runtime, close_runtime, each)
    const struct CMUnitTest tests[] = {TEST(visits_each_index_once), TEST(covers_the_longest_loop),
                                       TEST(nests_in_threads_and_goroutines),
                                       TEST(runs_as_many_ranges_at_once_as_there_are_procs),
                                       TEST(keeps_a_short_loop_whole_until_it_grows)};
    failures += cmocka_run_group_tests(tests, NULL, NULL);
  }
  return failures;
}
