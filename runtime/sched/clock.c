/* clock.c: reading and moving the clock that clock.h describes. */
#include "sched/scheduler.h"
#include "sched/world_clock.h"

/* Whoever sees the clock running again also sees its new offset. Sequentially consistent: whoever
 * sets a timer sees the clock's change, or gmprt_clock_changed sees the timer. */
static gmprt_time stopped_at(gmprt_runtime *rt) { return atomic_load(&rt->clock.stopped_at); }

gmprt_time gmprt_now(gmprt_runtime *rt) {
  gmprt_time stopped = stopped_at(rt);
  return stopped ? stopped : gmprt_clock() + gmprt_load_relaxed(&rt->clock.offset);
}

/* A deadline that has passed must not come out as GMPRT_NOWAIT, which means "do not wait". */
gmprt_time gmprt_real_deadline(gmprt_runtime *rt, gmprt_time deadline) {
  enum { LONG_AGO = GMPRT_NOWAIT + 1 };
  if (deadline == GMPRT_NEVER || gmprt_is_real(deadline))
    return deadline;
  gmprt_time stopped = stopped_at(rt);
  if (stopped)
    return deadline <= stopped ? LONG_AGO : GMPRT_NEVER;
  gmprt_time real = deadline - gmprt_load_relaxed(&rt->clock.offset);
  return real > LONG_AGO ? real : LONG_AGO;
}

gmprt_time gmprt_as_real(gmprt_runtime *rt, gmprt_time deadline) {
  if (deadline == GMPRT_NEVER || gmprt_is_real(deadline))
    return deadline;
  gmprt_time left = deadline - gmprt_now(rt);
  return gmprt_time_add(gmprt_clock(), left > 0 ? left : 0);
}

static const gmprt_deadlines *unpack(gmprt_time packed) {
  return (const gmprt_deadlines *)((uintptr_t)~packed * 2); /* NOLINT(performance-no-int-to-ptr) */
}

void gmprt_deadlines_add(gmprt_deadlines *deadlines, gmprt_time deadline) {
  if (deadline >= 0) {
    gmprt_time *own = &deadlines->on[gmprt_timer_kind_of(deadline)];
    *own = gmprt_earlier(*own, deadline);
    return;
  }
  for (int kind = 0; kind < GMPRT_TIMER_KINDS; kind++)
    deadlines->on[kind] = gmprt_earlier(deadlines->on[kind], unpack(deadline)->on[kind]);
}

static bool has_come(gmprt_runtime *rt, const gmprt_g *g, gmprt_time time) {
  if (time >= GMPRT_WORLD_EPOCH)
    return time != GMPRT_NEVER && gmprt_member_of(g)->clock->now >= time;
  return (gmprt_is_real(time) ? gmprt_clock() : gmprt_now(rt)) >= time;
}

GMPRT_NOINLINE bool gmprt_has_passed(gmprt_runtime *rt, const gmprt_g *g, gmprt_time deadline) {
  if (deadline >= 0)
    return has_come(rt, g, deadline);
  for (int kind = 0; kind < GMPRT_TIMER_KINDS; kind++)
    if (has_come(rt, g, unpack(deadline)->on[kind]))
      return true;
  return false;
}

/* Whoever sleeps until a timer has worked out when that is, and must work it out again. */
static void set(gmprt_runtime *rt, gmprt_time stopped) {
  atomic_store(&rt->clock.stopped_at, stopped);
  gmprt_clock_changed(rt);
  if (rt->main_heap)
    rt->hooks.heap->announce(rt->main_heap);
}

bool gmprt_clock_is_stopped(gmprt_runtime *rt) { return stopped_at(rt) != 0; }

bool gmprt_clock_is_testing(gmprt_runtime *rt) { return stopped_at(rt) / GMPRT_ERA == 1; }

bool gmprt_clock_is_manual(gmprt_runtime *rt) {
  return gmprt_clock_is_testing(rt) ? gmprt_load_relaxed(&rt->clock.after_test) != 0
                                    : stopped_at(rt) != 0;
}

/* Either way the time carries on from where it stands. */
void gmprt_clock_set_manual(gmprt_runtime *rt, bool manual) {
  if (manual == gmprt_clock_is_manual(rt))
    return;
  gmprt_assert(!gmprt_clock_is_testing(rt));
  gmprt_time now = gmprt_now(rt);
  if (!manual)
    gmprt_store_relaxed(&rt->clock.offset, now - gmprt_clock());
  set(rt, manual ? now : 0);
}

bool gmprt_clock_add(gmprt_time *time, double *carry, double nanoseconds) {
  if (nanoseconds >= (double)GMPRT_ERA)
    return false;
  double exact = nanoseconds + *carry;
  gmprt_time whole = (gmprt_time)(exact + 0.5), later = gmprt_time_add(*time, whole);
  if (later == GMPRT_NEVER)
    return false;
  *carry = exact - (double)whole;
  *time = later;
  return true;
}

bool gmprt_clock_advance(gmprt_runtime *rt, double nanoseconds) {
  gmprt_time now = stopped_at(rt);
  if (!gmprt_clock_add(&now, &rt->clock.carry[gmprt_clock_is_testing(rt)], nanoseconds))
    return false;
  set(rt, now);
  return true;
}

void gmprt_clock_set_testing(gmprt_runtime *rt, bool testing) {
  rt->clock.carry[1] = 0;
  if (testing)
    gmprt_store_relaxed(&rt->clock.after_test, stopped_at(rt));
  set(rt, testing ? GMPRT_TEST_EPOCH : gmprt_load_relaxed(&rt->clock.after_test));
}

bool gmprt_clock_jump(gmprt_runtime *rt) {
  gmprt_time next =
      gmprt_earlier(gmprt_timers_first(&gmprt_job_of(rt->main_heap)->timers, GMPRT_PROGRAM_TIMERS),
                    gmprt_first_timer(rt, GMPRT_PROGRAM_TIMERS));
  if (!gmprt_clock_is_testing(rt) || next >= GMPRT_PROGRAM_EPOCH)
    return false;
  if (next > stopped_at(rt))
    set(rt, next);
  return true;
}
