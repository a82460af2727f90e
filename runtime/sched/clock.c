/* clock.c: reading and moving the clock that clock.h describes. */
#include "sched/scheduler.h"

/* Acquire: whoever sees the clock running again also sees its new offset. */
static gmprt_time stopped_at(gmprt_runtime *rt) {
  return atomic_load_explicit(&rt->clock.stopped_at, memory_order_acquire);
}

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

/* Whoever sleeps until a timer has worked out when that is, and must work it out again. */
static void set(gmprt_runtime *rt, gmprt_time stopped) {
  atomic_store(&rt->clock.stopped_at, stopped);
  gmprt_clock_changed(rt);
  if (rt->main_heap)
    rt->hooks.heap->announce(rt->main_heap);
}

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

bool gmprt_clock_advance(gmprt_runtime *rt, gmprt_time duration) {
  gmprt_time later = gmprt_time_add(stopped_at(rt), duration);
  if (later != GMPRT_NEVER)
    set(rt, later);
  return later != GMPRT_NEVER;
}

void gmprt_clock_set_testing(gmprt_runtime *rt, bool testing) {
  if (testing)
    gmprt_store_relaxed(&rt->clock.after_test, stopped_at(rt));
  set(rt, testing ? GMPRT_TEST_EPOCH : gmprt_load_relaxed(&rt->clock.after_test));
}

bool gmprt_clock_jump(gmprt_runtime *rt) {
  gmprt_time next =
      gmprt_earlier(gmprt_timers_first(&gmprt_job_of(rt->main_heap)->timers, GMPRT_PROGRAM_TIMERS),
                    atomic_load(&rt->timers.first[GMPRT_PROGRAM_TIMERS]));
  if (!gmprt_clock_is_testing(rt) || next >= GMPRT_PROGRAM_EPOCH)
    return false;
  if (next > stopped_at(rt))
    set(rt, next);
  return true;
}
