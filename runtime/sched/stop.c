/* stop.c: ending the threads when a runtime closes.
 *
 * Go never needs this, since its runtime ends with the process. Ours ends with lua_close, and the
 * host goes on. An M that runs Lua sees `closing` when its slice ends. But one may be stuck in a
 * foreign call for good, and the host must not hang for that. So the closing thread joins the Ms
 * that end, and detaches the rest once several looks in a row have found none that is likely to.
 */
#include "sched/scheduler.h"

#define CHECK_INTERVAL (10 * GMPRT_MILLISECOND)
#define CPU_GRACE (200 * GMPRT_MILLISECOND)
enum { MOST_FAILED_CHECKS = 5 };

static int count_ms(gmprt_sched *sched) {
  gmprt_lock_acquire(&sched->lock);
  int count = sched->m_count;
  gmprt_lock_release(&sched->lock);
  return count;
}

/* Joins an M that has finished or, if `give_up`, detaches one that has at least started. Returns
 * false if there is no such M. */
static bool reap_one(gmprt_sched *sched, bool give_up) {
  gmprt_m *found = NULL;
  bool finished = false;
  gmprt_lock_acquire(&sched->lock);
  gmprt_list_each(link, &sched->ms) {
    gmprt_m *m = gmprt_container_of(link, gmprt_m, link);
    if ((finished = m->thread.finished) || (give_up && m->thread.started)) {
      gmprt_unlist_m(found = m);
      break;
    }
  }
  gmprt_lock_release(&sched->lock);
  if (found) {
    (finished ? gmprt_thread_join : gmprt_thread_detach)(found->thread.handle);
    gmprt_release_m(found);
  }
  return found != NULL;
}

/* Whether the first M may yet end soon: it has not started, or is outside any job, or is runnable
 * and has had little CPU time since the close began. Asking the system may sleep, so the caller
 * cannot hold the lock to walk the list. Instead, each call moves its M to the end. */
static bool next_may_finish(gmprt_sched *sched) {
  bool may = true, has_grace = false;
  gmprt_thread_probe probe = {0};
  gmprt_lock_acquire(&sched->lock);
  if (!gmprt_list_is_empty(&sched->ms)) {
    gmprt_m *m = gmprt_container_of(sched->ms.next, gmprt_m, link);
    gmprt_list_remove(&m->link);
    gmprt_list_append(&sched->ms, &m->link);
    probe = m->thread.probe;
    gmprt_time cpu = m->thread.started ? gmprt_probe_cpu_time(probe) : 0;
    if (m->thread.cpu_at_close == 0)
      m->thread.cpu_at_close = cpu;
    may = m->thread.finished || !m->thread.started || !gmprt_load_relaxed(&m->in_job);
    has_grace = cpu - m->thread.cpu_at_close < CPU_GRACE;
  }
  gmprt_lock_release(&sched->lock);
  return may || (has_grace && gmprt_probe_is_runnable(probe));
}

static bool any_may_finish(gmprt_sched *sched) {
  bool may = false;
  for (int left = count_ms(sched); left > 0; left--)
    may |= next_may_finish(sched);
  return may;
}

static void for_each_m(gmprt_sched *sched, void (*act)(gmprt_m *m)) {
  gmprt_lock_acquire(&sched->lock);
  gmprt_list_each(link, &sched->ms) { act(gmprt_container_of(link, gmprt_m, link)); }
  gmprt_lock_release(&sched->lock);
}

/* A slice may have been set to an hour. */
static void shorten_slice(gmprt_m *m) {
  if (m->thread.preempt_timer && !m->thread.finished)
    gmprt_preempt_timer_set_period(m->thread.preempt_timer, GMPRT_MILLISECOND);
}

void gmprt_sched_stop(gmprt_runtime *rt) {
  gmprt_sched *sched = &rt->sched;
  gmprt_lock_acquire(&sched->lock); /* So that afterwards no M is added, takes a P or sleeps. */
  atomic_store(&rt->closing, true);
  gmprt_lock_release(&sched->lock);
  if (rt->threads.has_sysmon) {
    gmprt_note_post(&rt->threads.sysmon_note);
    gmprt_thread_join(rt->threads.sysmon);
    gmprt_interrupt_netpoll(rt);
  }
  for_each_m(sched, gmprt_wake_m);
  for (int failed_checks = 0; count_ms(sched) > 0;) {
    if (!reap_one(sched, failed_checks >= MOST_FAILED_CHECKS) &&
        !gmprt_note_sleep(&rt->threads.exit_note, gmprt_clock() + CHECK_INTERVAL)) {
      for_each_m(sched, shorten_slice);
      failed_checks = any_may_finish(sched) ? 0 : failed_checks + 1;
    }
  }
}
