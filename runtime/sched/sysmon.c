/* sysmon.c: a thread without a P, which takes the P from an M whose job is stuck.
 *
 * A job is stuck if its P has begun nothing between two looks, and its thread is blocked or has
 * used two slices of CPU time. A heap that runs Lua renews its slice before that, so this catches
 * only foreign calls and C goroutines. A thread that is merely waiting for a CPU is left alone, as
 * one more thread would only lengthen that wait. So is any job while no other work needs its P.
 *
 * Go's sysmon also ends slices. Here each thread's own preemption timer does that.
 *
 * Sysmon looks often after a hand-off and rarely otherwise, and sleeps while no P is in use. It
 * also returns the memory of heaps that have ended to the system.
 */
#include "platform/memory.h"
#include "sched/account.h"
#include "sched/scheduler.h"

#define SHORTEST_PAUSE (GMPRT_MILLISECOND / 10)
#define LONGEST_PAUSE (10 * GMPRT_MILLISECOND)
#define LEAST_TRIM ((size_t)8 << 20)
#define TRIM_DELAY GMPRT_SECOND

static bool has_waiting_work(gmprt_runtime *rt) {
  return gmprt_has_queued_jobs(rt) || gmprt_next_timer(rt) <= gmprt_clock() ||
         gmprt_descriptors_are_unwatched(rt);
}

/* Returns the M that runs a job on `p`, if it is stuck. It may have ended by then, so the result
 * may only be compared. */
static gmprt_m *stuck_m(gmprt_runtime *rt, gmprt_p *p) {
  gmprt_lock_acquire(&rt->sched.lock); /* An M cannot end while we hold it. */
  gmprt_m *m = atomic_load(&p->job_m);
  gmprt_thread_probe probe = m ? m->thread.probe : (gmprt_thread_probe){0};
  gmprt_lock_release(&rt->sched.lock);
  if (!m)
    return NULL;
  gmprt_time cpu = gmprt_probe_cpu_time(probe);
  if (p->seen_cpu == 0)
    p->seen_cpu = cpu;
  bool overruns = (cpu - p->seen_cpu) / 2 > gmprt_load_relaxed(&rt->slice);
  return gmprt_vary(overruns, true) || !gmprt_probe_is_runnable(probe) ? m : NULL;
}

/* The job runs on without its P. Its M finds that out at its next gmprt_reacquire_p. */
static bool retake(gmprt_runtime *rt, gmprt_p *p, bool is_needed) {
  unsigned tick = gmprt_load_relaxed(&p->sched_tick);
  if (tick != p->seen_tick) {
    p->seen_tick = tick;
    p->seen_cpu = 0;
    return false;
  }
  gmprt_m *m = is_needed ? stuck_m(rt, p) : NULL;
  if (!m || !gmprt_take_p_from(p, m))
    return false;
  atomic_fetch_add(&rt->counts.handoffs, 1);
  gmprt_handoff_p(rt, p);
  return true;
}

/* Returns whether it took any P. */
static bool check_ps(gmprt_runtime *rt) {
  bool has_work = has_waiting_work(rt);
  bool has_idle_p = gmprt_has_idle_p(rt);
  if (has_work && has_idle_p) /* An earlier waker may have failed to start a thread. */
    gmprt_wake_p(rt);
  if (has_work && gmprt_load_relaxed(&rt->sched.light_m)) /* It may have blocked since. */
    gmprt_wake_for_light(rt);
  bool took = false;
  for (int i = atomic_load(&rt->p_count); i-- > 0;)
    took |= retake(rt, rt->ps[i], has_work && !has_idle_p);
  return took;
}

/* Events that stay unwatched beside an idle P lack a thread. The Ms that sleep in other pollers
 * must then look at them. */
static void check_pollers(gmprt_runtime *rt, bool *were_unwatched) {
  bool are_unwatched = gmprt_needs_spinning_m(rt) && gmprt_events_are_unwatched(rt);
  if (are_unwatched && *were_unwatched)
    gmprt_interrupt_netpoll(rt);
  *were_unwatched = are_unwatched;
}

/* If so, whoever next takes a P wakes sysmon. */
static bool may_sleep(gmprt_runtime *rt) {
  gmprt_sched *sched = &rt->sched;
  gmprt_lock_acquire(&sched->lock);
  bool idle = gmprt_load_relaxed(&sched->ps_in_use) == 0 &&
              gmprt_load_relaxed(&sched->global_length) == 0 && !gmprt_events_are_unwatched(rt);
  sched->sysmon_asleep = idle;
  gmprt_lock_release(&sched->lock);
  return idle;
}

/* Relaxed: the count only says when to trim. */
void gmprt_count_freed(gmprt_runtime *rt, size_t bytes) {
  size_t before = atomic_fetch_add_explicit(&rt->counts.freed_bytes, bytes, memory_order_relaxed);
  if (before < LEAST_TRIM && before + bytes >= LEAST_TRIM)
    gmprt_note_post(&rt->threads.sysmon_note);
}

/* Waits a while first, as new heaps may reuse the pages. Returns when to be called again. */
static gmprt_time trim(gmprt_runtime *rt, gmprt_time *due) {
  if (gmprt_load_relaxed(&rt->counts.freed_bytes) < LEAST_TRIM)
    return GMPRT_NEVER;
  if (*due == GMPRT_NEVER)
    *due = gmprt_clock() + TRIM_DELAY;
  if (gmprt_clock() >= *due) {
    *due = GMPRT_NEVER;
    gmprt_store_relaxed(&rt->counts.freed_bytes, 0);
    gmprt_trim_memory();
  }
  return *due;
}

void *gmprt_sysmon(void *runtime) {
  gmprt_runtime *rt = runtime;
  gmprt_note *note = &rt->threads.sysmon_note;
  gmprt_thread_name("gmp monitor");
  gmprt_time trim_due = GMPRT_NEVER;
  bool were_unwatched = false;
  for (gmprt_time pause = SHORTEST_PAUSE; !atomic_load(&rt->closing);) {
    gmprt_time wake_by = trim(rt, &trim_due);
    /* Only after some quiet looks, so that a busy server does not wake it for every request. */
    if (pause == LONGEST_PAUSE && may_sleep(rt)) {
      gmprt_note_sleep(note, wake_by);
      pause = GMPRT_MILLISECOND;
    } else {
      gmprt_note_sleep(note, gmprt_clock() + gmprt_vary(pause, SHORTEST_PAUSE));
      check_pollers(rt, &were_unwatched);
      pause = check_ps(rt) ? SHORTEST_PAUSE : gmprt_earlier(2 * pause, LONGEST_PAUSE);
    }
  }
  return NULL;
}
