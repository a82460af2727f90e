/* sync.c: wait groups, locks, condition variables and rate limiters, used from C. The races run
 * goroutines beside the test's own thread, with 1, 2 and 8 Ps. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "gmprt.h"

enum { RACERS = 8, ROUNDS = 500, PERMITS = 3, WRITER = 1000 };

typedef struct race {
  gmprt_runtime *rt;
  gmprt_waitgroup *finished;
  gmprt_mutex *mutex;
  gmprt_cond *cond;
  gmprt_semaphore *semaphore;
  gmprt_rate *rate;
  void (*round)(struct race *, int racer, int round);
  atomic_int racers, inside, entries;
  atomic_int faults; /* cmocka's assertions work only on the test's own thread. */
  int guarded;       /* mutex */
} race;

static void expect(race *r, bool condition) { r->faults += !condition; }

static int open_race(void **state) {
  race *r = calloc(1, sizeof *r);
  assert_non_null(r);
  assert_int_equal(gmprt_open(&(gmprt_config){.procs = *(int *)*state}, &r->rt), GMPRT_OK);
  r->finished = gmprt_waitgroup_new(r->rt);
  r->mutex = gmprt_mutex_new(r->rt);
  r->cond = gmprt_cond_new(r->mutex);
  r->semaphore = gmprt_semaphore_new(r->rt, PERMITS);
  r->rate = gmprt_rate_new(r->rt, 100000, 10);
  *state = r;
  return 0;
}

static int close_race(void **state) {
  race *r = *state;
  gmprt_close(r->rt);
  gmprt_release(r->finished);
  gmprt_release(r->mutex);
  gmprt_release(r->cond);
  gmprt_release(r->semaphore);
  gmprt_release(r->rate);
  free(r);
  return 0;
}

static void run_racer(void *argument) {
  race *r = argument;
  int racer = r->racers++;
  for (int round = 0; round < ROUNDS; round++)
    r->round(r, racer, round);
  expect(r, gmprt_waitgroup_add(r->finished, -1) == GMPRT_OK);
}

static race *run_race(void **state, void (*round)(race *, int, int)) {
  race *r = *state;
  r->round = round;
  assert_int_equal(gmprt_waitgroup_add(r->finished, RACERS), GMPRT_OK);
  for (int i = 1; i < RACERS; i++)
    assert_int_equal(gmprt_go(r->rt, run_racer, r), GMPRT_OK);
  run_racer(r);
  assert_int_equal(gmprt_waitgroup_wait(r->finished, GMPRT_NEVER), GMPRT_OK);
  assert_int_equal(r->faults, 0);
  return r;
}

/* A third of the waits only try, and a third time out about when they would be served. */
static gmprt_time deadline_for(race *r, int round) {
  if (round % 3 == 0)
    return GMPRT_NEVER;
  return round % 3 == 1 ? GMPRT_NOWAIT : gmprt_now(r->rt) + (gmprt_time)round * 100;
}

static bool succeeded(race *r, gmprt_status status) {
  expect(r, status == GMPRT_OK || status == GMPRT_TIMEOUT);
  return status == GMPRT_OK;
}

static void read_or_write(race *r, int racer, int round) {
  if (racer % 2 == 0 && succeeded(r, gmprt_mutex_lock(r->mutex, deadline_for(r, round)))) {
    expect(r, atomic_fetch_add(&r->inside, WRITER) == 0);
    r->guarded++;
    gmprt_yield();
    r->entries++;
    r->inside -= WRITER;
    expect(r, gmprt_mutex_unlock(r->mutex) == GMPRT_OK);
  } else if (succeeded(r, gmprt_mutex_rlock(r->mutex, deadline_for(r, round)))) {
    expect(r, r->inside++ < WRITER && r->guarded == r->entries);
    r->inside--;
    expect(r, gmprt_mutex_runlock(r->mutex) == GMPRT_OK);
  }
}

static void a_writer_is_alone(void **state) {
  race *r = run_race(state, read_or_write);
  assert_int_equal(r->guarded, r->entries);
  assert_int_equal(gmprt_mutex_lock(r->mutex, GMPRT_NOWAIT), GMPRT_OK);
}

static void use_permit(race *r, int racer, int round) {
  if (!succeeded(r, gmprt_semaphore_acquire(r->semaphore, deadline_for(r, racer + round))))
    return;
  expect(r, r->inside++ < PERMITS);
  gmprt_yield();
  r->inside--;
  expect(r, gmprt_semaphore_release(r->semaphore) == GMPRT_OK);
}

static void timeouts_lose_no_permit(void **state) {
  race *r = run_race(state, use_permit);
  for (int i = 0; i < PERMITS; i++)
    assert_int_equal(gmprt_semaphore_acquire(r->semaphore, GMPRT_NOWAIT), GMPRT_OK);
  assert_int_equal(gmprt_semaphore_acquire(r->semaphore, GMPRT_NOWAIT), GMPRT_TIMEOUT);
}

/* Half the racers produce and half consume. A lost signal leaves a consumer asleep for good. */
static void produce_or_consume(race *r, int racer, int round) {
  expect(r, gmprt_mutex_lock(r->mutex, GMPRT_NEVER) == GMPRT_OK);
  if (racer % 2 == 0) {
    r->guarded++;
    gmprt_cond_signal(r->cond);
  } else {
    while (r->guarded == 0)
      succeeded(r, gmprt_cond_wait(r->cond, deadline_for(r, round++)));
    r->guarded--;
  }
  expect(r, gmprt_mutex_unlock(r->mutex) == GMPRT_OK);
}

static void timeouts_lose_no_signal(void **state) {
  assert_int_equal(run_race(state, produce_or_consume)->guarded, 0);
}

static void take_token(race *r, int racer, int round) {
  r->entries += succeeded(r, gmprt_rate_wait(r->rate, deadline_for(r, racer + round)));
}

static void tokens_come_no_faster_than_the_rate(void **state) {
  race *r = *state;
  gmprt_time start = gmprt_now(r->rt);
  run_race(state, take_token);
  assert_in_range(r->entries, RACERS * (ROUNDS / 3), 11 + (gmprt_now(r->rt) - start) / 10000);
}

static void misuse_is_refused(void **state) {
  race *r = *state;
  assert_int_equal(gmprt_waitgroup_add(r->finished, -1), GMPRT_INVALID);
  assert_int_equal(gmprt_waitgroup_wait(r->finished, GMPRT_NOWAIT), GMPRT_OK);
  assert_int_equal(gmprt_mutex_unlock(r->mutex), GMPRT_INVALID);
  assert_int_equal(gmprt_mutex_runlock(r->mutex), GMPRT_INVALID);
  assert_int_equal(gmprt_cond_wait(r->cond, GMPRT_NEVER), GMPRT_INVALID);
  assert_int_equal(gmprt_semaphore_release(r->semaphore), GMPRT_INVALID);
  assert_null(gmprt_semaphore_new(r->rt, 0));
  assert_null(gmprt_rate_new(r->rt, 0, 1));
  assert_null(gmprt_rate_new(r->rt, 1, 0));
}

static void lock_for_ever(void *argument) {
  race *r = argument;
  gmprt_waitgroup_add(r->finished, -1);
  gmprt_mutex_lock(r->mutex, GMPRT_NEVER);
}

static void a_lock_outlives_the_runtime_and_its_waiters(void **state) {
  race *r = *state;
  assert_int_equal(gmprt_mutex_lock(r->mutex, GMPRT_NEVER), GMPRT_OK);
  gmprt_waitgroup_add(r->finished, RACERS);
  for (int i = 0; i < RACERS; i++)
    assert_int_equal(gmprt_go(r->rt, lock_for_ever, r), GMPRT_OK);
  assert_int_equal(gmprt_waitgroup_wait(r->finished, GMPRT_NEVER), GMPRT_OK);
}

static int procs[] = {1, 2, 8};

#define ON(test, index)                                                                            \
  cmocka_unit_test_prestate_setup_teardown(test, open_race, close_race, &procs[index])
#define ON_EACH(test) ON(test, 0), ON(test, 1), ON(test, 2)

int main(void) {
  const struct CMUnitTest tests[] = {
      ON_EACH(a_writer_is_alone),       ON_EACH(timeouts_lose_no_permit),
      ON_EACH(timeouts_lose_no_signal), ON_EACH(tokens_come_no_faster_than_the_rate),
      ON(misuse_is_refused, 0),         ON(a_lock_outlives_the_runtime_and_its_waiters, 1),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
