/* pool_balance.c: spreading the tasks that block over a pool's heaps.
 *
 * A task stays in the heap where it began. If workers simply raced for the queue, the one whose
 * thread the system happened to run would collect a whole burst of tasks. So a worker stands back
 * for any heap that has clearly fewer, for as long as the system keeps that heap from running.
 *
 * But no task should wait for a heap that is busy. Two rules see to that, and neither depends on
 * how threads are scheduled:
 *   - Nobody stands back for a heap that uses a slice of CPU time without coming to the queue, or
 *     that is blocked in a foreign call.
 *   - Until that is known, a worker may still get one task further ahead. A task that ends without
 *     blocking gives that lead back, so such tasks go on starting.
 *
 * A blocked heap may become runnable long before it runs, or may only have waited for a lock. So a
 * worker looks at it again whenever it has gained a few more tasks.
 *
 * A heap that runs `init`, or loads the modules of a task, does what the others have done too. It
 * is waited for however much CPU time it uses, but at most for LONGEST_WAIT.
 */
#include "task/task_set.h"
#include "trace/view.h"

/* These are real time. A thread also blocks briefly on locks and page faults. */
#define LOOK_INTERVAL GMPRT_MILLISECOND
#define LEAST_BLOCK (3 * GMPRT_MILLISECOND)
#define LONGEST_WAIT GMPRT_SECOND

/* CPU time is counted in ticks that have arrived, and not by the clock: a virtual machine that is
 * paused charges its running thread for all of that time, in one tick. A heap keeps up with a burst
 * if it comes to the queue this often for each. */
enum { VISITS_PER_TICK = 10, BUSY_LAG = GMPRT_TICKS_PER_SLICE * VISITS_PER_TICK };

/* Between looks at a blocked heap, a worker may gain this many tasks and a 16th of its load. */
enum { TASKS_PER_LOOK = 4 };

static int64_t ticks_of(const gmprt_pool_worker *worker) {
  return gmprt_load_relaxed(&worker->heap->all_ticks);
}

static GMPRT_NOINLINE void update_lag(gmprt_pool_worker *worker, int64_t ticks) {
  int64_t lag = worker->balance.lag + ticks * VISITS_PER_TICK - 1;
  gmprt_store_relaxed(&worker->balance.lag,
                      lag < (int64_t)2 * BUSY_LAG ? lag : (int64_t)2 * BUSY_LAG);
  gmprt_pool_note_prepared(worker);
}

void gmprt_pool_note_visit(gmprt_pool_worker *worker) {
  gmprt_pool_balance *balance = &worker->balance;
  int64_t ticks = ticks_of(worker) - gmprt_load_relaxed(&balance->ticks_seen);
  if (gmprt_unlikely(ticks | balance->lag))
    update_lag(worker, ticks);
  gmprt_store_relaxed(&balance->awaited_since, 0);
  gmprt_store_relaxed(&balance->is_summoned, false);
}

void gmprt_pool_note_summons(gmprt_pool_worker *worker) {
  gmprt_store_relaxed(&worker->balance.is_summoned, true);
  gmprt_store_relaxed(&worker->balance.lag, 0);
  gmprt_pool_note_prepared(worker);
}

static bool is_busy(const gmprt_pool_worker *worker, const gmprt_pool_worker *asker) {
  const gmprt_pool_balance *balance = &worker->balance;
  int64_t seen = gmprt_load_relaxed(&balance->ticks_seen);
  int64_t ticks = seen == GMPRT_POOL_PREPARING ? 0 : ticks_of(worker) - seen;
  if (balance->lag + ticks * VISITS_PER_TICK >= BUSY_LAG)
    return true;
  gmprt_time awaited_since = gmprt_load_relaxed(&balance->awaited_since);
  return awaited_since &&
         (asker->load < balance->blocked_below || gmprt_clock() - awaited_since >= LONGEST_WAIT);
}

static bool is_much_lighter(const gmprt_pool_worker *other, const gmprt_pool_worker *worker) {
  int64_t load = other->load;
  return load + load / 8 < worker->load;
}

/* The best of those that are much lighter and not busy: one that is idle, or else the lightest. */
static gmprt_pool_worker *find_lighter(const gmprt_pool_worker *worker) {
  gmprt_task_set *set = worker->set;
  gmprt_pool_worker *best = NULL;
  for (gmprt_pool_worker *other = set->workers; other < set->workers + set->pool.size; other++) {
    if (other->has_ended || !is_much_lighter(other, worker))
      continue;
    if (other->heap && gmprt_heap_is_idle(other->heap))
      gmprt_pool_wake_worker(other);
    if (is_busy(other, worker))
      continue;
    if (other->balance.is_summoned)
      return other;
    best = best && best->load <= other->load ? best : other;
  }
  return best;
}

/* The lead is counted from when the lighter heap last found nothing to take. */
static bool may_get_ahead(gmprt_pool_worker *worker, const gmprt_pool_worker *lighter) {
  gmprt_pool_balance *balance = &worker->balance;
  if (!lighter || lighter->balance.rested_at > balance->lead_since ||
      worker->load < balance->lead_base) {
    balance->lead_base = worker->load;
    balance->lead_since = worker->set->pool.rests;
  }
  return !lighter || (!lighter->balance.is_summoned && worker->load == balance->lead_base);
}

bool gmprt_pool_is_among_lightest(gmprt_pool_worker *worker) {
  gmprt_task_set *set = worker->set;
  for (gmprt_pool_worker *other = set->workers; other < set->workers + set->pool.size; other++)
    if (is_much_lighter(other, worker))
      return false;
  return may_get_ahead(worker, NULL);
}

gmprt_time gmprt_pool_defer_to_lighter(gmprt_pool_worker *worker) {
  gmprt_pool_worker *lighter = find_lighter(worker);
  if (may_get_ahead(worker, lighter))
    return 0;
  gmprt_time now = gmprt_clock();
  if (!lighter->balance.awaited_since) {
    lighter->balance.awaited_since = now;
    lighter->balance.blocked_since = 0;
    lighter->balance.blocked_below = 0;
  }
  worker->balance.awaited = lighter;
  gmprt_pool_wake_worker(lighter);
  return lighter->balance.blocked_below ? now : now + LOOK_INTERVAL;
}

/* The system is asked without the lock, for which the other thread might be waiting. */
void gmprt_pool_look_at_lighter(gmprt_pool_worker *worker) {
  gmprt_task_set *set = worker->set;
  gmprt_pool_balance *lighter = &worker->balance.awaited->balance;
  gmprt_task_set_lock(set);
  const gmprt_heap *heap = worker->balance.awaited->heap;
  gmprt_time awaited_since = lighter->awaited_since;
  gmprt_task_set_unlock(NULL, set);
  bool is_blocked = heap && gmprt_load_relaxed(&lighter->ticks_seen) != GMPRT_POOL_PREPARING &&
                    gmprt_heap_is_blocked(set->queue.object.rt, heap);
  gmprt_time now = gmprt_clock();
  gmprt_task_set_lock(set);
  if (!is_blocked || lighter->awaited_since != awaited_since)
    lighter->blocked_since = lighter->blocked_below = 0;
  else if (!lighter->blocked_since)
    lighter->blocked_since = now;
  else if (now - lighter->blocked_since >= LEAST_BLOCK)
    lighter->blocked_below = worker->load + worker->load / 16 + TASKS_PER_LOOK;
  gmprt_task_set_unlock(NULL, set);
}
