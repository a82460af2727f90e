/* runtime.c: the public C API's goroutines, channels, select and timers.
 *
 * cmocka's assertions jump, so only the test's own thread makes them; goroutines report by channel.
 */
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

#include <cmocka.h>

#include "gmprt.h"
#include "platform/thread.h"

#define assert_status(expected, call)                                                              \
  assert_string_equal(gmprt_strerror(call), gmprt_strerror(expected))
#define assert_ok(call) assert_status(GMPRT_OK, call)

static gmprt_runtime *rt;
static gmprt_chan *input, *output; /* Unbuffered, and new for each test. */
static atomic_long counter;

static int open_runtime(void **state) {
  (void)state;
  assert_ok(gmprt_open(&(gmprt_config){.procs = 4}, &rt));
  input = gmprt_chan_new(rt, 0);
  output = gmprt_chan_new(rt, 0);
  counter = 0;
  return 0;
}

static int close_runtime(void **state) {
  (void)state;
  gmprt_close(rt);
  gmprt_release(input);
  gmprt_release(output);
  return 0;
}

static gmprt_status put(gmprt_chan *ch, int64_t integer) {
  return gmprt_chan_send(ch, gmprt_integer(integer), GMPRT_NEVER);
}

/* The next integer, or the negative status. */
static int64_t take(gmprt_chan *ch) {
  gmprt_value value;
  gmprt_status status = gmprt_chan_recv(ch, &value, GMPRT_NEVER);
  return status == GMPRT_OK ? value.as.integer : status;
}

static gmprt_time soon(void) { return gmprt_now(rt) + 2 * GMPRT_MILLISECOND; }

static gmprt_stats read_stats(void) {
  gmprt_stats stats;
  gmprt_read_stats(rt, &stats);
  return stats;
}

static void configure(gmprt_config config) { assert_ok(gmprt_configure(rt, &config)); }

static void start(void (*fn)(void *), intptr_t argument) {
  if (gmprt_go(rt, fn, (void *)argument) != GMPRT_OK)
    abort();
}

/* The runtime */

static void settings_are_checked_and_reported(void **state) {
  (void)state;
  gmprt_config config = {.slice = GMPRT_SECOND};
  assert_ok(gmprt_configure(rt, &config));
  assert_int_equal(config.procs, 4);
  assert_int_equal(config.slice, GMPRT_SECOND);
  assert_int_equal(config.stack_size, 256 * 1024);
  assert_status(GMPRT_INVALID, gmprt_configure(rt, &(gmprt_config){.procs = -1}));
  assert_status(GMPRT_INVALID, gmprt_configure(rt, &(gmprt_config){.procs = GMPRT_MAX_PROCS + 1}));
  assert_int_equal(read_stats().procs, 4);
  assert_int_equal(read_stats().threads, 0);
}

/* Goroutines */

static void report(void *argument) { put(output, (intptr_t)argument); }

static void every_goroutine_runs_once(void **state) {
  (void)state;
  int64_t sum = 0;
  for (int n = 1; n <= 1000; n++)
    start(report, n);
  for (int n = 1; n <= 1000; n++)
    sum += take(output);
  assert_int_equal(sum, 500500);
  while (read_stats().goroutines > 0)
    sched_yield();
}

static void start_many(void *count) {
  for (intptr_t n = 0; n < (intptr_t)count; n++)
    start(report, 1);
}

static void a_full_ring_overflows_to_the_global_queue(void **state) {
  (void)state;
  configure((gmprt_config){.procs = 1, .slice = 3600 * GMPRT_SECOND});
  start(start_many, 1000);
  for (int n = 0; n < 1000; n++)
    assert_int_equal(take(output), 1);
  /* A thread that is slow to get its stacks loses its P, and so has no ring. */
  assert_true(read_stats().overflows > 0 || read_stats().handoffs > 0);
}

static void note_thread(void *unused) {
  (void)unused;
  counter = gmprt_probe_self().id;
}

static void start_child_and_spin(void *unused) {
  (void)unused;
  start(note_thread, 0);
  while (counter == 0)
    continue;
  put(output, counter != gmprt_probe_self().id);
}

static void an_idle_p_steals_from_a_busy_one(void **state) {
  (void)state;
  configure((gmprt_config){.procs = 2, .slice = 3600 * GMPRT_SECOND});
  start(start_child_and_spin, 0);
  assert_int_equal(take(output), true);
  /* The stress build has sysmon take Ps at random, which moves the child without a steal. */
  assert_true(read_stats().steals > 0 || read_stats().handoffs > 0);
}

static void start_child_and_yield(void *unused) {
  (void)unused;
  start(note_thread, 0);
  while (counter == 0)
    gmprt_yield();
  put(output, 1);
}

static void yielding_lets_others_have_the_only_p(void **state) {
  (void)state;
  configure((gmprt_config){.procs = 1, .slice = 3600 * GMPRT_SECOND});
  start(start_child_and_yield, 0);
  assert_int_equal(take(output), 1);
}

static void wait_for_counter(void *unused) {
  (void)unused;
  while (counter == 0)
    usleep(100);
}

static void start_child_and_block(void *unused) {
  (void)unused;
  start(note_thread, 0);
  gmprt_blocking(wait_for_counter, NULL);
  put(output, 1);
}

static void a_blocking_call_hands_over_the_only_p(void **state) {
  (void)state;
  configure((gmprt_config){.procs = 1, .slice = 3600 * GMPRT_SECOND});
  start(start_child_and_block, 0);
  assert_int_equal(take(output), 1);
}

static void compute_and_sleep(void *unused) {
  (void)unused;
  for (int i = 0; i < 300; i++) {
    for (gmprt_time end = gmprt_cpu_clock() + GMPRT_MILLISECOND / 5; gmprt_cpu_clock() < end;)
      continue;
    counter += usleep(200) != 0;
  }
}

static void announce_sleeps(void *unused) {
  gmprt_blocking(compute_and_sleep, unused);
  put(output, counter);
}

static void a_blocking_call_is_never_interrupted(void **state) {
  (void)state;
  configure((gmprt_config){.slice = GMPRT_MILLISECOND});
  start(announce_sleeps, 0);
  assert_int_equal(take(output), 0);
}

static void start_child_and_block_unannounced(void *unused) {
  start(note_thread, 0);
  wait_for_counter(unused);
  put(output, 1);
}

static void sysmon_takes_the_only_p_from_a_goroutine_that_blocks(void **state) {
  (void)state;
  configure((gmprt_config){.procs = 1, .slice = 3600 * GMPRT_SECOND});
  start(start_child_and_block_unannounced, 0);
  assert_int_equal(take(output), 1);
  assert_true(read_stats().handoffs > 0);
}

static void sysmon_takes_the_only_p_from_a_goroutine_that_spins(void **state) {
  (void)state;
  configure((gmprt_config){.procs = 1});
  start(start_child_and_spin, 0);
  assert_int_equal(take(output), true);
  assert_true(read_stats().handoffs > 0);
}

static void keep_locals_across_switches(void *seed) {
  volatile unsigned char locals[64 * 1024];
  double sum = 0;
  bool intact = true;
  for (size_t i = 0; i < sizeof locals; i += 512)
    locals[i] = (unsigned char)(intptr_t)seed;
  for (size_t i = 0; i < sizeof locals; i += 512) {
    gmprt_yield();
    sum += 0.5;
    intact = intact && locals[i] == (intptr_t)seed;
  }
  put(output, intact && sum == 64);
}

static void each_goroutine_has_its_own_stack(void **state) {
  (void)state;
  for (int n = 0; n < 16; n++)
    start(keep_locals_across_switches, n);
  for (int n = 0; n < 16; n++)
    assert_int_equal(take(output), true);
}

static void wait_for_ever(void *how) {
  counter++;
  if ((intptr_t)how == 0)
    gmprt_sleep_until(rt, gmprt_now(rt) + 3600 * GMPRT_SECOND);
  else if ((intptr_t)how == 1)
    take(input);
  else
    while (true)
      gmprt_yield();
}

static void closing_stops_goroutines_where_they_stand(void **state) {
  for (int n = 0; n < 30; n++)
    start(wait_for_ever, n % 3);
  while (counter < 30)
    sched_yield();
  gmprt_chan *survivor = input;
  gmprt_retain(survivor);
  close_runtime(state);
  assert_status(GMPRT_CLOSED, put(survivor, 1));
  gmprt_release(survivor);
  open_runtime(state);
}

/* Channels */

static void a_buffer_keeps_order_and_drains_after_close(void **state) {
  (void)state;
  gmprt_chan *ch = gmprt_chan_new(rt, 100);
  for (int n = 0; n < 100; n++)
    assert_ok(put(ch, n));
  assert_status(GMPRT_TIMEOUT, gmprt_chan_send(ch, gmprt_integer(0), GMPRT_NOWAIT));
  assert_int_equal(gmprt_chan_len(ch), 100);
  assert_int_equal(gmprt_chan_cap(ch), 100);
  assert_ok(gmprt_chan_close(ch));
  assert_status(GMPRT_CLOSED, gmprt_chan_close(ch));
  assert_status(GMPRT_CLOSED, put(ch, 0));
  for (int n = 0; n < 100; n++)
    assert_int_equal(take(ch), n);
  assert_int_equal(take(ch), GMPRT_CLOSED);
  gmprt_release(ch);
}

static void a_wait_that_timed_out_did_not_happen(void **state) {
  (void)state;
  gmprt_value value;
  gmprt_time deadline = soon();
  assert_status(GMPRT_TIMEOUT, gmprt_chan_send(input, gmprt_integer(1), deadline));
  assert_true(gmprt_now(rt) >= deadline);
  assert_status(GMPRT_TIMEOUT, gmprt_chan_recv(input, &value, soon()));
  assert_status(GMPRT_TIMEOUT, gmprt_chan_send(input, gmprt_integer(1), GMPRT_NOWAIT));
}

static void report_closure(void *unused) {
  (void)unused;
  counter++;
  put(output, take(input));
}

static void closing_a_channel_wakes_every_waiter(void **state) {
  (void)state;
  for (int n = 0; n < 50; n++)
    start(report_closure, 0);
  while (counter < 50)
    sched_yield();
  assert_ok(gmprt_chan_close(input));
  for (int n = 0; n < 50; n++)
    assert_int_equal(take(output), GMPRT_CLOSED);
}

static void count_destruction(gmprt_box *box) {
  (void)box;
  counter++;
}

static void a_freed_channel_destroys_the_boxes_still_in_it(void **state) {
  (void)state;
  gmprt_box box = {.destroy = count_destruction};
  gmprt_value value = {.as.box = &box, .kind = GMPRT_BOX};
  gmprt_chan *ch = gmprt_chan_new(rt, 3);
  for (int n = 0; n < 3; n++)
    assert_ok(gmprt_chan_send(ch, value, GMPRT_NEVER));
  assert_status(GMPRT_TIMEOUT, gmprt_chan_send(ch, value, soon()));
  assert_ok(gmprt_chan_recv(ch, &value, GMPRT_NEVER));
  assert_ptr_equal(value.as.box, &box);
  gmprt_release(ch);
  assert_int_equal(counter, 2);
}

/* Select */

static void select_reports_the_case_that_completed(void **state) {
  (void)state;
  size_t index;
  gmprt_case cases[] = {
      {.chan = NULL}, {.chan = input, .send = true, .value = gmprt_integer(7)}, {.chan = output}};
  assert_status(GMPRT_TIMEOUT, gmprt_select(cases, 3, GMPRT_NOWAIT, &index));
  assert_status(GMPRT_TIMEOUT, gmprt_select(cases, 3, soon(), &index));
  start(report_closure, 0);
  assert_ok(gmprt_select(cases, 3, GMPRT_NEVER, &index));
  assert_int_equal(index, 1);
  assert_ok(gmprt_select(cases, 3, GMPRT_NEVER, &index));
  assert_int_equal(index, 2);
  assert_int_equal(cases[2].value.as.integer, 7);
  gmprt_chan_close(input);
  assert_status(GMPRT_CLOSED, gmprt_select(cases, 3, GMPRT_NEVER, &index));
  assert_int_equal(index, 1);
}

#define LANES 3
#define MESSAGES 3000
static gmprt_chan *lanes[LANES];

/* Selects on every lane, beginning with `first`, with deadlines short enough to race with peers. */
static int64_t select_lane(intptr_t first, bool send, int64_t integer) {
  gmprt_case cases[LANES];
  size_t index;
  for (int n = 0; n < LANES; n++)
    cases[n] = (gmprt_case){lanes[(first + n) % LANES], send, gmprt_integer(integer)};
  while (gmprt_select(cases, LANES, gmprt_now(rt) + 20000, &index) == GMPRT_TIMEOUT)
    continue;
  return cases[index].value.as.integer;
}

static void produce(void *first) {
  for (int n = 1; n <= MESSAGES; n++)
    select_lane((intptr_t)first, true, n);
  put(output, 0);
}

static void consume(void *first) {
  int64_t sum = 0;
  for (int n = 1; n <= MESSAGES; n++)
    sum += select_lane((intptr_t)first, false, 0);
  put(output, sum);
}

static void *consume_on_thread(void *first) {
  consume(first);
  return NULL;
}

static void racing_selects_and_deadlines_lose_nothing(void **state) {
  (void)state;
  pthread_t thread;
  int64_t sum = 0;
  for (int n = 0; n < LANES; n++)
    lanes[n] = gmprt_chan_new(rt, n / 2);
  for (int n = 0; n < 4; n++)
    start(produce, n);
  for (int n = 0; n < 3; n++)
    start(consume, n);
  assert_int_equal(pthread_create(&thread, NULL, consume_on_thread, NULL), 0);
  for (int n = 0; n < 8; n++)
    sum += take(output);
  pthread_join(thread, NULL);
  assert_int_equal(sum, 4 * MESSAGES * (MESSAGES + 1) / 2);
  for (int n = 0; n < LANES; n++)
    gmprt_release(lanes[n]);
}

/* Time */

static void sleep_and_report(void *microseconds) {
  gmprt_time deadline = gmprt_now(rt) + (intptr_t)microseconds * 1000;
  gmprt_status status = gmprt_sleep_until(rt, deadline);
  put(output, status == GMPRT_OK && gmprt_now(rt) >= deadline);
}

static void nobody_wakes_early(void **state) {
  (void)state;
  for (int n = 0; n < 200; n++)
    start(sleep_and_report, n * 7919 % 5000);
  for (int n = 0; n < 200; n++)
    assert_int_equal(take(output), true);
}

static void a_timer_delivers_once_and_nothing_stale(void **state) {
  (void)state;
  gmprt_value value;
  gmprt_time when = soon();
  gmprt_chan *timer = gmprt_timer_new(rt, when, 0);
  assert_ok(gmprt_chan_recv(timer, &value, GMPRT_NEVER));
  assert_int_equal(value.kind, GMPRT_FLOAT);
  assert_true(gmprt_now(rt) >= when);
  assert_status(GMPRT_TIMEOUT, gmprt_chan_recv(timer, &value, soon()));

  assert_false(gmprt_timer_reset(timer, gmprt_now(rt), 0));
  assert_ok(gmprt_sleep_until(rt, soon()));
  assert_true(gmprt_timer_reset(timer, GMPRT_NEVER, 0));
  assert_status(GMPRT_TIMEOUT, gmprt_chan_recv(timer, &value, soon()));
  assert_status(GMPRT_INVALID, put(timer, 1));
  assert_status(GMPRT_INVALID, gmprt_chan_close(timer));
  gmprt_release(timer);
}

static void a_periodic_timer_keeps_delivering(void **state) {
  (void)state;
  gmprt_value value;
  gmprt_time first = soon();
  gmprt_chan *ticker = gmprt_timer_new(rt, first, GMPRT_MILLISECOND);
  for (int tick = 0; tick < 5; tick++) {
    assert_ok(gmprt_chan_recv(ticker, &value, GMPRT_NEVER));
    assert_true(gmprt_now(rt) >= first + tick * GMPRT_MILLISECOND);
  }
  gmprt_release(ticker);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, open_runtime, close_runtime)

int main(void) {
  const struct CMUnitTest tests[] = {
      TEST(settings_are_checked_and_reported),
      TEST(every_goroutine_runs_once),
      TEST(a_full_ring_overflows_to_the_global_queue),
      TEST(an_idle_p_steals_from_a_busy_one),
      TEST(yielding_lets_others_have_the_only_p),
      TEST(a_blocking_call_hands_over_the_only_p),
      TEST(a_blocking_call_is_never_interrupted),
      TEST(sysmon_takes_the_only_p_from_a_goroutine_that_blocks),
      TEST(sysmon_takes_the_only_p_from_a_goroutine_that_spins),
      TEST(each_goroutine_has_its_own_stack),
      TEST(closing_stops_goroutines_where_they_stand),
      TEST(a_buffer_keeps_order_and_drains_after_close),
      TEST(a_wait_that_timed_out_did_not_happen),
      TEST(closing_a_channel_wakes_every_waiter),
      TEST(a_freed_channel_destroys_the_boxes_still_in_it),
      TEST(select_reports_the_case_that_completed),
      TEST(racing_selects_and_deadlines_lose_nothing),
      TEST(nobody_wakes_early),
      TEST(a_timer_delivers_once_and_nothing_stale),
      TEST(a_periodic_timer_keeps_delivering),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
