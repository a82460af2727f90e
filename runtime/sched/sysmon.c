/* sysmon.c: the monitor, a thread that takes the P from an M whose job is stuck, when other work
 * waits.
 *
 * A job is stuck if its P has begun nothing between two looks, and its thread is blocked or has
 * used two slices of CPU time. A heap that runs Lua renews its slice before that. A thread that is
 * merely waiting for a CPU is left alone, as one more thread would only lengthen that wait.
 *
 * The monitor looks often after a hand-off and rarely otherwise, and sleeps while no P is in use.
 * It also returns the memory of heaps that have ended to the system.
 */
#include "platform/cpu.h"
#include "sched/scheduler.h"

#define SHORTEST_PAUSE (GMPRT_MILLISECOND / 10)
#define LONGEST_PAUSE (10 * GMPRT_MILLISECOND)
#define LEAST_TRIM ((size_t)8 << 20)
#define TRIM_DELAY GMPRT_SECOND

static bool has_waiting_work(gmprt_runtime *rt) {
  return gmprt_sched_has_jobs(rt) || gmprt_events_next_timer(rt) <= gmprt_clock() ||
         (gmprt_poller_has_waiters(rt->poller) && !gmprt_load_relaxed(&rt->polling));
}

/* Returns the M that has `p` on loan, if it is stuck. The result may be compared, but not used. */
static gmprt_m *stuck_borrower(gmprt_runtime *rt, gmprt_p *p) {
  gmprt_lock_acquire(&rt->lock); /* An M cannot end while we hold it. */
  gmprt_m *m = atomic_load(&p->lent_to);
  pid_t thread = m ? m->thread_id : 0;
  clockid_t clock = m ? m->cpu_clock : 0;
  gmprt_lock_release(&rt->lock);
  if (!m)
    return NULL;
  gmprt_time cpu = gmprt_cpu_time(clock);
  if (p->seen_cpu == 0)
    p->seen_cpu = cpu;
  bool spins = (cpu - p->seen_cpu) / 2 > gmprt_load_relaxed(&rt->slice);
  return gmprt_vary(spins, true) || !gmprt_thread_is_runnable(thread) ? m : NULL;
}

static bool retake(gmprt_runtime *rt, gmprt_p *p, bool needed) {
  unsigned picks = gmprt_load_relaxed(&p->picks);
  if (picks != p->seen_picks) {
    p->seen_picks = picks;
    p->seen_cpu = 0;
    return false;
  }
  gmprt_m *m = needed ? stuck_borrower(rt, p) : NULL;
  if (!m || !gmprt_p_end_loan(p, m))
    return false;
  atomic_fetch_add(&rt->handoffs, 1);
  gmprt_p_hand_off(rt, p);
  return true;
}

/* Returns whether any P changed hands. */
static bool look(gmprt_runtime *rt) {
  bool has_work = has_waiting_work(rt);
  bool has_free_p = gmprt_load_relaxed(&rt->ps_in_use) < gmprt_load_relaxed(&rt->procs);
  if (has_work && has_free_p)
    gmprt_sched_wake_m(rt);
  bool acted = false;
  for (int i = atomic_load(&rt->p_count); i-- > 0;)
    acted |= retake(rt, rt->ps[i], has_work && !has_free_p);
  return acted;
}

static bool may_sleep(gmprt_runtime *rt) {
  gmprt_lock_acquire(&rt->lock);
  bool idle = gmprt_load_relaxed(&rt->ps_in_use) == 0 &&
              gmprt_load_relaxed(&rt->global_length) == 0 && !gmprt_events_are_unwatched(rt);
  rt->monitor_asleep = idle;
  gmprt_lock_release(&rt->lock);
  return idle;
}

/* Relaxed: the count only says when to trim. */
void gmprt_heap_note_freed(gmprt_heap *heap, size_t bytes) {
  size_t before = atomic_fetch_add_explicit(&heap->rt->freed_bytes, bytes, memory_order_relaxed);
  if (before < LEAST_TRIM && before + bytes >= LEAST_TRIM)
    gmprt_note_post(&heap->rt->monitor_note);
}

/* Waits a while first, as new heaps may reuse the pages. Returns when to be called again. */
static gmprt_time trim(gmprt_runtime *rt, gmprt_time *due) {
  if (gmprt_load_relaxed(&rt->freed_bytes) < LEAST_TRIM)
    return GMPRT_NEVER;
  if (*due == GMPRT_NEVER)
    *due = gmprt_clock() + TRIM_DELAY;
  if (gmprt_clock() >= *due) {
    *due = GMPRT_NEVER;
    gmprt_store_relaxed(&rt->freed_bytes, 0);
    gmprt_trim_memory();
  }
  return *due;
}

void *gmprt_monitor_main(void *runtime) {
  gmprt_runtime *rt = runtime;
  pthread_setname_np(pthread_self(), "gmp monitor");
  gmprt_time trim_due = GMPRT_NEVER;
  for (gmprt_time pause = SHORTEST_PAUSE; !atomic_load(&rt->closing);) {
    gmprt_time wake_by = trim(rt, &trim_due);
    /* Only after some quiet looks, so that a busy server does not wake it for every request. */
    if (pause == LONGEST_PAUSE && may_sleep(rt)) {
      gmprt_note_sleep(&rt->monitor_note, wake_by);
      pause = GMPRT_MILLISECOND;
    } else {
      gmprt_note_sleep(&rt->monitor_note, gmprt_clock() + gmprt_vary(pause, SHORTEST_PAUSE));
      pause = look(rt) ? SHORTEST_PAUSE : gmprt_earlier(2 * pause, LONGEST_PAUSE);
    }
  }
  return NULL;
}
