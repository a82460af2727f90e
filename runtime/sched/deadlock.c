/* deadlock.c: noticing that nothing outside the main heap can ever wake a goroutine.
 *
 * The runtime is then "quiet": every M is asleep, no job is queued, no timer or descriptor is
 * watched, and nobody has promised a wake-up with gmprt_hold. Go's checkdead aborts at that point.
 * We only tell the main heap, which knows whether it has work of its own, and raises an error in a
 * goroutine or moves a test's clock if it has none.
 *
 * Invariant: an M in a poller counts as awake, so a goroutine that it has claimed but not yet
 * queued is never missed. So does one that runs a heap, whose descriptors nobody else watches.
 */
#include "sched/scheduler.h"

/* The caller holds the lock. An M may still sleep in each poller, for a timer or a descriptor that
 * has since been withdrawn. Interrupted, it goes to sleep on its note, and checks again then. */
static bool is_quiet(gmprt_runtime *rt) {
  gmprt_sched *sched = &rt->sched;
  int pollers = atomic_load(&rt->poller_count);
  if (sched->holds > 0 || sched->awake_ms > pollers ||
      gmprt_load_relaxed(&sched->global_length) > 0 || gmprt_has_events(rt))
    return false;
  for (int i = 0; i < pollers; i++)
    if (atomic_load(&rt->pollers[i].polling))
      rt->hooks.netpoll->interrupt(rt->pollers[i].poller);
  return sched->awake_ms == 0;
}

bool gmprt_is_quiet(gmprt_runtime *rt) {
  gmprt_lock_acquire(&rt->sched.lock);
  bool quiet = is_quiet(rt);
  rt->sched.host_awaits_quiet = !quiet;
  gmprt_lock_release(&rt->sched.lock);
  return quiet;
}

void gmprt_check_quiet(gmprt_runtime *rt) {
  if (rt->sched.host_awaits_quiet && is_quiet(rt)) {
    rt->sched.host_awaits_quiet = false;
    gmprt_interrupt_host(rt);
  }
}

void gmprt_count_listeners(gmprt_runtime *rt, int change) {
  atomic_fetch_add(&rt->sched.listeners, change);
  if (rt->host_poller)
    gmprt_interrupt_host(rt);
}

void gmprt_hold(gmprt_runtime *rt) {
  gmprt_lock_acquire(&rt->sched.lock);
  rt->sched.holds++;
  gmprt_lock_release(&rt->sched.lock);
}

void gmprt_unhold(gmprt_runtime *rt) {
  gmprt_lock_acquire(&rt->sched.lock);
  rt->sched.holds--;
  gmprt_check_quiet(rt);
  gmprt_lock_release(&rt->sched.lock);
}
