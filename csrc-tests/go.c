/* go.c: what Go's own tests ask of its channels, scheduler, locks and timers, asked of C goroutines
 * at 1, 2 and 8 procs. spec/programs/go_behaviour.lua does the same in Lua.
 *
 * cmocka's assertions jump, so each behaviour is a goroutine, and a broken one aborts by `expect`.
 */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#include <cmocka.h>

#include "chan/chan.h"
#include "sync/sync.h"

#define expect(condition) gmprt_assert(condition)
#define expect_ok(call) expect((call) == GMPRT_OK)

enum { ROUNDS = 1000, CHANNELS = 4 };

static gmprt_runtime *rt;
static int procs;
static gmprt_waitgroup *running;
static gmprt_chan *ch[CHANNELS]; /* The first two are unbuffered; the others hold one value. */
static gmprt_mutex *mutex;
static gmprt_cond *cond;
static atomic_long counter;
static atomic_bool stop;

typedef struct blocking_call {
  void (*run)(intptr_t argument);
  intptr_t argument;
} blocking_call;

static void run_blocking_call(void *argument) {
  blocking_call copy = *(blocking_call *)argument;
  free(argument);
  copy.run(copy.argument);
  gmprt_waitgroup_add(running, -1);
}

static void start(void (*run)(intptr_t), intptr_t argument) {
  blocking_call *made = malloc(sizeof *made);
  expect(made);
  *made = (blocking_call){run, argument};
  gmprt_waitgroup_add(running, 1);
  expect_ok(gmprt_go(rt, run_blocking_call, made));
}

static gmprt_status put(gmprt_chan *to, int64_t integer) {
  return gmprt_chan_send(to, gmprt_integer(integer), GMPRT_NEVER);
}

/* The next integer, or the negative status. */
static int64_t take_by(gmprt_chan *from, gmprt_time deadline) {
  gmprt_value value;
  gmprt_status status = gmprt_chan_recv(from, &value, deadline);
  return status == GMPRT_OK ? value.as.integer : status;
}

static int64_t take(gmprt_chan *from) { return take_by(from, GMPRT_NEVER); }

static size_t choose(gmprt_case *cases, size_t count) {
  size_t index = 0;
  gmprt_status status = gmprt_select(cases, count, GMPRT_NEVER, &index);
  expect(status == GMPRT_OK || status == GMPRT_CLOSED);
  return index;
}

/* Returns once `count` waiters are in `queue`. The public API cannot tell. */
static void await_waiters(void *object, const gmprt_waitq *queue, intptr_t count) {
  for (intptr_t found = -1; found != count; gmprt_yield()) {
    found = 0;
    gmprt_object_lock(object);
    gmprt_list_each(link, queue) { found++; }
    gmprt_object_unlock(object);
  }
}

/* Channels */

static void send_number(intptr_t number) { expect_ok(put(ch[2], number)); }
static void expect_number(intptr_t number) { expect(take(ch[2]) == number); }

static void waiters_are_served_in_order(intptr_t count) {
  send_number(0);
  for (intptr_t n = 1; n <= count; n++) {
    start(send_number, n);
    await_waiters(ch[2], &ch[2]->senders, n);
  }
  for (intptr_t n = 0; n <= count; n++)
    expect(take_by(ch[2], GMPRT_NOWAIT) == n);
  for (intptr_t n = 1; n <= count; n++) {
    start(expect_number, n);
    await_waiters(ch[2], &ch[2]->receivers, n);
  }
  for (intptr_t n = 1; n <= count; n++)
    send_number(n);
}

static void meet_closure(intptr_t kind) {
  gmprt_case cases[] = {{.chan = ch[3]}, {.chan = ch[kind % 2], .send = kind % 2}};
  size_t index = 0;
  if (kind < 2)
    expect((kind ? put(ch[1], 1) : take(ch[0])) == GMPRT_CLOSED);
  else
    expect(gmprt_select(cases, 2, GMPRT_NEVER, &index) == GMPRT_CLOSED && index == 1);
}

static void closing_wakes_every_kind_of_waiter(intptr_t count) {
  for (intptr_t kind = 0; kind < 2 * count; kind++)
    start(meet_closure, kind);
  await_waiters(ch[0], &ch[0]->receivers, count);
  await_waiters(ch[1], &ch[1]->senders, count);
  expect_ok(gmprt_chan_close(ch[0]));
  expect_ok(gmprt_chan_close(ch[1]));
}

static void count_up(intptr_t channel) {
  for (int n = 1; n <= ROUNDS; n++)
    expect_ok(put(ch[channel], n));
}

static void a_select_keeps_each_channels_order(intptr_t count) {
  gmprt_case cases[CHANNELS];
  int64_t latest[CHANNELS] = {0};
  for (intptr_t i = 0; i < count; i++) {
    cases[i] = (gmprt_case){.chan = ch[i]};
    start(count_up, i);
  }
  for (intptr_t left = count * ROUNDS; left > 0; left--) {
    size_t index = choose(cases, count);
    expect(cases[index].value.as.integer == ++latest[index]);
  }
}

static void trade(intptr_t id) {
  for (int round = 0; round < ROUNDS; round++) {
    gmprt_case cases[] = {{ch[0], true, gmprt_integer(id)}, {.chan = ch[0]}};
    expect(choose(cases, 2) == 0 || cases[1].value.as.integer != id);
  }
}

static void a_select_never_meets_itself(intptr_t id) {
  start(trade, id + 1);
  trade(id);
}

static void poll_once(intptr_t cases) {
  size_t index = 0;
  gmprt_case *pair = (gmprt_case *)cases;
  gmprt_status status = pair[1].chan ? gmprt_select(pair, 2, GMPRT_NOWAIT, &index)
                                     : (gmprt_status)take_by(pair[0].chan, GMPRT_NOWAIT);
  expect(status != GMPRT_TIMEOUT);
  put(ch[0], 0);
}

/* The first channel is drained only after it is closed, or after the second has become ready. */
static void a_poll_sees_what_is_ready_throughout(intptr_t ways) {
  for (intptr_t round = 0; round < ways * ROUNDS; round++) {
    gmprt_chan *first = gmprt_chan_new(rt, 1), *second = gmprt_chan_new(rt, 1);
    intptr_t way = round % ways;
    gmprt_case pair[] = {{.chan = first}, {.chan = way ? second : NULL}};
    put(first, 0);
    start(poll_once, (intptr_t)pair);
    expect_ok(way == 2 ? put(second, 0) : gmprt_chan_close(way ? second : first));
    take_by(first, GMPRT_NOWAIT);
    take(ch[0]);
    gmprt_release(first);
    gmprt_release(second);
  }
}

static void a_select_is_fair(intptr_t each) {
  gmprt_case cases[] = {{.chan = ch[2]}, {.chan = ch[0]}, {0}, {.chan = ch[1]}, {0},
                        {.chan = ch[0]}};
  intptr_t counts[6] = {0};
  gmprt_chan_close(ch[0]);
  gmprt_chan_close(ch[1]);
  for (intptr_t round = 0; round < 3 * each; round++)
    counts[choose(cases, 6)]++;
  for (int index = 1; index < 6; index += 2)
    expect(llabs(counts[index] - each) < 260); /* Ten standard deviations. */
}

static void select_twice(intptr_t winner) {
  gmprt_case cases[] = {{.chan = ch[2]}, {.chan = ch[2]}, {.chan = ch[0]}};
  expect(choose(cases, 3) == (size_t)winner);
}

static void a_duplicate_case_leaves_the_queue_whole(intptr_t number) {
  start(select_twice, 2);
  await_waiters(ch[2], &ch[2]->receivers, 2);
  start(expect_number, number);
  await_waiters(ch[2], &ch[2]->receivers, 3);
  put(ch[0], 0);
  await_waiters(ch[2], &ch[2]->receivers, 1);
  send_number(number);
}

/* The scheduler */

static void bounce(intptr_t channel) {
  while (take((gmprt_chan *)channel) >= 0 && !stop && put((gmprt_chan *)channel, 0) == GMPRT_OK)
    continue;
  gmprt_chan_close((gmprt_chan *)channel);
  gmprt_release((gmprt_chan *)channel);
}

static void serve_and_bounce(intptr_t channel) {
  put((gmprt_chan *)channel, 0);
  bounce(channel);
}

static void sleep_and_stop(intptr_t rounds) {
  while (rounds-- > 0) {
    gmprt_time due = gmprt_now(rt) + GMPRT_MILLISECOND;
    expect_ok(gmprt_sleep_until(rt, due));
    expect(gmprt_now(rt) >= due);
  }
  stop = true;
}

static void pairs_that_wake_each_other_starve_nobody(intptr_t rounds) {
  for (int pair = 0; pair < procs; pair++) {
    gmprt_chan *table = gmprt_chan_new(rt, 0);
    gmprt_retain(table);
    start(bounce, (intptr_t)table);
    start(serve_and_bounce, (intptr_t)table);
  }
  start(sleep_and_stop, rounds);
}

static void loop(intptr_t yields) {
  while (!stop)
    if (yields)
      gmprt_yield();
}

static void timers_fire_beside_loops(intptr_t yields) {
  for (int n = 0; n < procs; n++)
    start(loop, yields);
  start(sleep_and_stop, 1);
}

static void a_timer_wins_against_a_ready_channel(intptr_t delay) {
  gmprt_case cases[] = {{.chan = ch[0]}, {.chan = gmprt_timer_new(rt, gmprt_now(rt) + delay, 0)}};
  gmprt_chan_close(ch[0]);
  while (choose(cases, 2) == 0)
    continue;
  gmprt_release(cases[1].chan);
}

static void take_time(intptr_t timer) {
  gmprt_value value;
  expect_ok(gmprt_chan_recv((gmprt_chan *)timer, &value, GMPRT_NEVER));
  put(ch[0], 0);
}

static void a_timer_may_be_moved_earlier_under_its_receiver(intptr_t delay) {
  gmprt_chan *timer = gmprt_timer_new(rt, gmprt_now(rt) + delay, 0);
  start(take_time, (intptr_t)timer);
  await_waiters(timer, &timer->receivers, 1);
  expect(gmprt_timer_reset(timer, gmprt_now(rt), 0));
  take(ch[0]);
  expect(!gmprt_timer_reset(timer, GMPRT_NEVER, 0));
  gmprt_release(timer);
}

/* Locks. sync.c races them. */

static void take_turn(intptr_t turn) {
  expect_ok(gmprt_mutex_lock(mutex, GMPRT_NEVER));
  expect(++counter == turn);
  expect_ok(gmprt_mutex_unlock(mutex));
}

static void a_mutex_is_taken_in_order(intptr_t count) {
  gmprt_queue *queue = (gmprt_queue *)mutex;
  expect_ok(gmprt_mutex_lock(mutex, GMPRT_NEVER));
  for (intptr_t turn = 1; turn <= count; turn++) {
    start(take_turn, turn);
    await_waiters(queue, &queue->waiters, turn);
  }
  expect_ok(gmprt_mutex_unlock(mutex));
  take_turn(count + 1);
}

static void await_signal(intptr_t number) {
  expect_ok(gmprt_mutex_lock(mutex, GMPRT_NEVER));
  expect_ok(gmprt_cond_wait(cond, GMPRT_NEVER));
  expect_ok(gmprt_mutex_unlock(mutex));
  put(ch[0], number);
}

static void a_signal_wakes_the_oldest_and_a_broadcast_the_rest(intptr_t count) {
  gmprt_cond_signal(cond);
  for (intptr_t n = 1; n <= count; n++) {
    start(await_signal, n);
    await_waiters(cond, &cond->queue.waiters, n);
  }
  gmprt_cond_signal(cond);
  expect(take(ch[0]) == 1);
  await_waiters(cond, &cond->queue.waiters, count - 1);
  gmprt_cond_broadcast(cond);
  while (--count > 0)
    expect(take(ch[0]) > 1);
}

static void hold_at_each_procs(void **state) {
  static const int settings[] = {1, 2, 8};
  const blocking_call *behaviour = *state;
  for (size_t i = 0; i < sizeof settings / sizeof *settings; i++) {
    procs = settings[i];
    gmprt_config config = {.procs = procs, .slice = GMPRT_MILLISECOND};
    assert_int_equal(gmprt_open(&config, &rt), GMPRT_OK);
    running = gmprt_waitgroup_new(rt);
    mutex = gmprt_mutex_new(rt);
    cond = gmprt_cond_new(mutex);
    for (int n = 0; n < CHANNELS; n++)
      ch[n] = gmprt_chan_new(rt, n / 2);
    counter = 0;
    stop = false;
    start(behaviour->run, behaviour->argument);
    assert_int_equal(gmprt_waitgroup_wait(running, gmprt_now(rt) + 30 * GMPRT_SECOND), GMPRT_OK);
    gmprt_close(rt);
    void *objects[] = {running, mutex, cond, ch[0], ch[1], ch[2], ch[3]};
    for (size_t n = 0; n < sizeof objects / sizeof *objects; n++)
      gmprt_release(objects[n]);
  }
}

#define TEST(behaviour, argument)                                                                  \
  {                                                                                                \
#behaviour, hold_at_each_procs, NULL, NULL, &(blocking_call) { behaviour, argument }           \
  }

int main(void) {
  const struct CMUnitTest tests[] = {
      TEST(waiters_are_served_in_order, 6),
      TEST(closing_wakes_every_kind_of_waiter, 4),
      TEST(a_select_keeps_each_channels_order, CHANNELS),
      TEST(a_select_never_meets_itself, 1),
      TEST(a_poll_sees_what_is_ready_throughout, 3),
      TEST(a_select_is_fair, 1000),
      TEST(a_duplicate_case_leaves_the_queue_whole, 7),
      TEST(pairs_that_wake_each_other_starve_nobody, 3),
      TEST(timers_fire_beside_loops, true),
      TEST(timers_fire_beside_loops, false),
      TEST(a_timer_wins_against_a_ready_channel, GMPRT_MILLISECOND),
      TEST(a_timer_may_be_moved_earlier_under_its_receiver, 3600 * GMPRT_SECOND),
      TEST(a_mutex_is_taken_in_order, 6),
      TEST(a_signal_wakes_the_oldest_and_a_broadcast_the_rest, 4),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
