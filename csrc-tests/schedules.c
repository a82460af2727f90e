/* schedules.c: generated programs of C goroutines and plain threads, which pass numbered messages
 * through channels and selects with short deadlines. Each must arrive exactly once and in order.
 *
 * GMP_SEED chooses the first program and GMP_PROGRAMS their number. In the stress build,
 * GMP_STRESS_SEED also disturbs the schedule. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <pthread.h>

#include "platform/clock.h"

enum { MOST_CHANNELS = 4, MOST_ACTORS = 12, MESSAGES = 40, MOMENT = 300000 };

typedef struct program {
  gmprt_runtime *rt;
  gmprt_chan *channels[MOST_CHANNELS];
  size_t channel_count;
  gmprt_waitgroup *finished;
  gmprt_mutex *mutex;
  atomic_int senders, faults;
  int arrivals[MOST_ACTORS * MESSAGES]; /* mutex */
} program;

typedef struct actor {
  program *program;
  void (*play)(struct actor *);
  uint64_t random;
  int number;
  bool has_thread;
  pthread_t thread;
} actor;

static void expect(actor *self, bool condition) {
  if (!condition)
    self->program->faults++;
}

static uint32_t roll(actor *self, uint32_t bound) { return gmprt_random(&self->random, bound); }

static gmprt_time some_deadline(actor *self) {
  uint32_t kind = roll(self, 4);
  gmprt_time soon = gmprt_now(self->program->rt) + roll(self, MOMENT);
  return kind == 0 ? GMPRT_NOWAIT : kind == 1 ? GMPRT_NEVER : soon;
}

static void block_thread(void *self) {
  nanosleep(&(struct timespec){.tv_nsec = roll(self, MOMENT)}, NULL);
}

static void dawdle(actor *self) {
  gmprt_runtime *rt = self->program->rt;
  uint32_t kind = roll(self, 16);
  if (kind == 0)
    gmprt_yield();
  else if (kind == 1)
    expect(self, gmprt_sleep_until(rt, gmprt_now(rt) + roll(self, MOMENT)) == GMPRT_OK);
  else if (kind == 2)
    gmprt_blocking(block_thread, self);
  else if (kind == 3)
    block_thread(self);
}

static gmprt_status try_send(actor *self, gmprt_value value) {
  program *p = self->program;
  gmprt_case cases[3];
  size_t index, count = 1 + roll(self, 3);
  for (size_t i = 0; i < count; i++)
    cases[i] = (gmprt_case){p->channels[roll(self, p->channel_count)], true, value};
  dawdle(self);
  return count == 1 ? gmprt_chan_send(cases[0].chan, value, some_deadline(self))
                    : gmprt_select(cases, count, some_deadline(self), &index);
}

static void send_all(actor *self) {
  program *p = self->program;
  for (int count = 0; count < MESSAGES;) {
    gmprt_status status = try_send(self, gmprt_integer(self->number * MESSAGES + count));
    expect(self, status == GMPRT_OK || status == GMPRT_TIMEOUT);
    count += status != GMPRT_TIMEOUT;
  }
  if (--p->senders == 0)
    for (size_t i = 0; i < p->channel_count; i++)
      gmprt_chan_close(p->channels[i]);
}

static void record(actor *self, int64_t message) {
  while (gmprt_mutex_lock(self->program->mutex, some_deadline(self)) != GMPRT_OK)
    continue;
  self->program->arrivals[message]++;
  dawdle(self);
  expect(self, gmprt_mutex_unlock(self->program->mutex) == GMPRT_OK);
}

static void receive_all(actor *self) {
  program *p = self->program;
  int64_t least[MOST_CHANNELS][MOST_ACTORS] = {0};
  gmprt_case cases[MOST_CHANNELS];
  for (size_t i = 0; i < p->channel_count; i++)
    cases[i] = (gmprt_case){.chan = p->channels[i]};
  for (size_t index, open = p->channel_count; open > 0; dawdle(self)) {
    gmprt_status status = gmprt_select(cases, p->channel_count, some_deadline(self), &index);
    if (status == GMPRT_CLOSED) {
      cases[index].chan = NULL;
      open--;
    } else if (status == GMPRT_OK) {
      int64_t message = cases[index].value.as.integer;
      expect(self, message >= least[index][message / MESSAGES]);
      least[index][message / MESSAGES] = message + 1;
      record(self, message);
    }
  }
}

static void perform(void *argument) {
  actor *self = argument;
  gmprt_waitgroup *finished = self->program->finished;
  self->play(self);
  gmprt_waitgroup_add(finished, -1);
}

static void *perform_on_thread(void *self) {
  perform(self);
  return NULL;
}

static void run_actors(program *p, uint64_t *random, int senders, int count) {
  actor actors[MOST_ACTORS];
  p->senders = senders;
  gmprt_waitgroup_add(p->finished, count);
  for (int i = 0; i < count; i++) {
    actor *next = &actors[i];
    *next = (actor){.program = p, .play = i < senders ? send_all : receive_all, .number = i};
    next->random = (uint64_t)gmprt_random(random, UINT32_MAX) << 32;
    next->has_thread = gmprt_random(random, 5) == 0;
    if (next->has_thread)
      assert_int_equal(pthread_create(&next->thread, NULL, perform_on_thread, next), 0);
    else
      assert_int_equal(gmprt_go(p->rt, perform, next), GMPRT_OK);
  }
  assert_int_equal(gmprt_waitgroup_wait(p->finished, GMPRT_NEVER), GMPRT_OK);
  for (int i = 0; i < count; i++)
    if (actors[i].has_thread)
      pthread_join(actors[i].thread, NULL);
}

static void run_program(uint64_t random) {
  program p = {.channel_count = 1 + gmprt_random(&random, MOST_CHANNELS)};
  gmprt_config config = {.procs = 1 << gmprt_random(&random, 4), .slice = GMPRT_MIN_SLICE};
  config.max_threads = (int)gmprt_random(&random, 4);
  assert_int_equal(gmprt_open(&config, &p.rt), GMPRT_OK);
  p.finished = gmprt_waitgroup_new(p.rt);
  p.mutex = gmprt_mutex_new(p.rt);
  for (size_t i = 0; i < p.channel_count; i++)
    p.channels[i] = gmprt_chan_new(p.rt, gmprt_random(&random, 3));
  int senders = 1 + (int)gmprt_random(&random, MOST_ACTORS / 2);
  run_actors(&p, &random, senders, senders + 1 + (int)gmprt_random(&random, MOST_ACTORS / 2));

  assert_int_equal(p.faults, 0);
  for (int message = 0; message < senders * MESSAGES; message++)
    assert_int_equal(p.arrivals[message], 1);
  gmprt_close(p.rt);
  for (size_t i = 0; i < p.channel_count; i++)
    gmprt_release(p.channels[i]);
  gmprt_release(p.mutex);
  gmprt_release(p.finished);
}

static long setting(const char *name, long otherwise) {
  return getenv(name) ? atol(getenv(name)) : otherwise;
}

static void every_message_arrives_once_and_in_order(void **state) {
  (void)state;
  long first = setting("GMP_SEED", gmprt_clock() % 1000000000);
  for (long seed = first; seed < first + setting("GMP_PROGRAMS", 20); seed++) {
    print_message("seed %ld\n", seed);
    run_program((uint64_t)seed);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(every_message_arrives_once_and_in_order)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
