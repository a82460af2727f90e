/* pool_queue.c: how a pool's tasks get from its queue to its workers. Nothing here raises or uses a
 * Lua state.
 *
 * An ordinary task is never assigned to a heap: its submission only wakes a worker, and whichever
 * worker comes first takes it, unless pool_balance.c has that one stand back. So a busy heap holds
 * up nothing that has not started. Without a limit, such a task waits in a lane (pool_lanes.c), and
 * the lock is taken only for a worker to sleep, wake or stand back.
 *
 * A task that is pinned to one heap (pool:on, pool:each) waits in the pool's queue for a place
 * under the limit, and then in its worker's own list. So places go to all tasks in order.
 *
 * Invariant: while a task could start, a worker that may take it is awake or about to be.
 */
#include "task/task_set.h"

/* Waking */

static bool can_start(const gmprt_task_set *set) {
  return (set->queued_count > 0 && set->running_count < set->limit) ||
         gmprt_pool_lanes_have_tasks(set->pool.lanes);
}

static bool is_drained(const gmprt_task_set *set) {
  return set->closed && set->queued_count == 0 && !gmprt_pool_lanes_have_tasks(set->pool.lanes);
}

static gmprt_waiter *waiter_at(gmprt_link *link) {
  return gmprt_container_of(link, gmprt_waiter, link);
}

static gmprt_pool_worker *worker_of(const gmprt_waiter *waiter) { return waiter->value.as.pointer; }

/* The parked worker whose heap is idle and has the fewest tasks, or NULL. */
static gmprt_waiter *best_idle_worker(gmprt_task_set *set) {
  gmprt_waiter *best = NULL;
  gmprt_list_each(link, &set->starters) {
    gmprt_waiter *waiter = waiter_at(link);
    if ((!best || worker_of(waiter)->load < worker_of(best)->load) &&
        gmprt_heap_is_idle(waiter->g->heap))
      best = waiter;
  }
  return best;
}

static bool wake(gmprt_task_set *set, gmprt_waiter *waiter) {
  if (!waiter || !gmprt_waiter_claim(&set->queue.object, waiter, GMPRT_PENDING))
    return false;
  if (gmprt_heap_is_idle(waiter->g->heap))
    gmprt_pool_note_summons(worker_of(waiter));
  gmprt_batch_add(&set->to_wake, waiter->g);
  return true;
}

void gmprt_pool_wake_worker(gmprt_pool_worker *worker) {
  gmprt_list_each(link, &worker->set->starters) {
    if (worker_of(waiter_at(link)) == worker) {
      wake(worker->set, waiter_at(link));
      return;
    }
  }
}

void gmprt_pool_cancel_unneeded_init(const gmprt_pool_worker *worker) {
  if (worker->init_g && worker->load == 0 && is_drained(worker->set))
    gmprt_cancel(NULL, worker->init_g);
}

static GMPRT_NOINLINE void dismiss_workers(gmprt_task_set *set) {
  for (int i = 0; i < set->pool.size && !set->pool.has_canceled_inits; i++)
    gmprt_pool_cancel_unneeded_init(&set->workers[i]);
  set->pool.has_canceled_inits = true;
  gmprt_task_set_wake_all(set, &set->starters);
}

/* An idle heap will come at once. If none is idle, nobody can tell which will be free first. */
static GMPRT_NOINLINE void wake_for_task(gmprt_task_set *set) {
  if (!wake(set, best_idle_worker(set)))
    gmprt_task_set_wake_all(set, &set->starters);
}

void gmprt_pool_wake_workers(gmprt_task_set *set) {
  if (gmprt_unlikely(is_drained(set)))
    dismiss_workers(set);
  else if (!gmprt_list_is_empty(&set->starters) && can_start(set))
    wake_for_task(set);
}

void gmprt_pool_lock_and_wake(gmprt_lua_heap *heap, gmprt_task_set *set) {
  gmprt_task_set_lock(set);
  gmprt_pool_wake_workers(set);
  gmprt_task_set_unlock(heap, set);
}

/* Taking */

/* Gives a pinned task its place. */
static GMPRT_NOINLINE void assign(gmprt_task_set *set, gmprt_task *task) {
  gmprt_pool_worker *worker = task->worker;
  gmprt_task_set_place(set, task, &worker->assigned);
  worker->load++;
  gmprt_store_relaxed(&worker->has_assigned, true);
  if (worker->has_ended)
    gmprt_task_set_end_queued(set, &worker->assigned, GMPRT_TASK_FAILED);
  else
    gmprt_pool_wake_worker(worker);
  if (is_drained(set))
    dismiss_workers(set);
}

void gmprt_pool_offer(gmprt_task_set *set, gmprt_task *task) {
  if (task->worker && (set->limit == INT64_MAX || task->ignores_limit))
    assign(set, task);
  else
    gmprt_pool_wake_workers(set);
}

/* Here and below, tasks that are being dropped are passed over; they leave their list soon. */
static GMPRT_NOINLINE gmprt_task *take_assigned(gmprt_pool_worker *worker) {
  gmprt_list_each(link, &worker->assigned) {
    if (gmprt_task_claim(gmprt_task_of(worker->set, link))) {
      gmprt_list_remove(link);
      gmprt_list_append(&worker->set->running, link);
      return gmprt_task_of(worker->set, link);
    }
  }
  return NULL;
}

/* Pinned tasks that come first are assigned on the way, even while `worker` has to stand back. */
static gmprt_task *take_queued(gmprt_pool_worker *worker, gmprt_time *deadline) {
  gmprt_task_set *set = worker->set;
  for (gmprt_link *link = set->queued.next, *next;
       link != &set->queued && set->running_count < set->limit; link = next) {
    gmprt_task *task = gmprt_task_of(set, link);
    next = link->next;
    if (gmprt_unlikely(task->worker)) {
      assign(set, task);
      if (task->worker == worker)
        break;
    } else if (worker->load > 0 && (*deadline = gmprt_pool_defer_to_lighter(worker))) {
      break;
    } else if (gmprt_task_claim(task)) {
      gmprt_task_set_place(set, task, &set->running);
      task->worker = worker;
      worker->load++;
      return task;
    }
  }
  return NULL;
}

static gmprt_task *take_from_lanes(gmprt_pool_worker *worker, gmprt_time *deadline) {
  if (*deadline || !gmprt_pool_lanes_have_tasks(worker->set->pool.lanes) ||
      (worker->load > 0 && (*deadline = gmprt_pool_defer_to_lighter(worker))))
    return NULL;
  return gmprt_pool_lanes_take(worker);
}

/* The worker's own list and the pool's queue take turns, so that neither starves the other. */
static gmprt_task *take(gmprt_pool_worker *worker, gmprt_time *deadline) {
  gmprt_task *task = NULL;
  if (gmprt_unlikely(!gmprt_list_is_empty(&worker->assigned)) &&
      (worker->took_assigned = !worker->took_assigned) && (task = take_assigned(worker)))
    return task;
  task = take_queued(worker, deadline);
  if (task || (task = take_from_lanes(worker, deadline)) || (task = take_assigned(worker)) ||
      !worker->set->pool.lanes)
    return task;
  gmprt_race_point();
  /* A submitter sees this flag, or the second look sees its task. */
  atomic_store(&worker->set->pool.lanes->has_idle_workers, true);
  return take_from_lanes(worker, deadline);
}

/* The set is not locked. Relaxed: if a hint is out of date, the other task starts one turn later.
 */
static gmprt_task *take_quickly(gmprt_lua_heap *heap, gmprt_pool_worker *worker) {
  gmprt_pool_lanes *lanes = worker->set->pool.lanes;
  if (!lanes || gmprt_load_relaxed(&lanes->pool_has_queued) ||
      gmprt_load_relaxed(&worker->has_assigned) ||
      (worker->load > 0 && !gmprt_pool_is_among_lightest(worker)))
    return NULL;
  gmprt_task *task = gmprt_pool_lanes_take(worker);
  if (!task)
    return NULL;
  gmprt_pool_note_visit(worker);
  gmprt_store_relaxed(&worker->balance.ticks_seen, GMPRT_POOL_PREPARING);
  gmprt_race_point();
  if (atomic_load(&lanes->is_closed) ||
      (atomic_load(&lanes->has_idle_workers) && gmprt_pool_lanes_have_tasks(lanes)))
    gmprt_pool_lock_and_wake(heap, worker->set);
  return task;
}

gmprt_status gmprt_pool_take_begin(gmprt_g *g, gmprt_pool_worker *worker, gmprt_task **task) {
  gmprt_task_set *set = worker->set;
  gmprt_status status = GMPRT_OK;
  gmprt_time deadline = 0;
  if ((*task = take_quickly((gmprt_lua_heap *)g->heap, worker)))
    return GMPRT_OK;
  gmprt_task_set_lock(set);
  gmprt_pool_note_visit(worker);
  *task = take(worker, &deadline);
  gmprt_store_relaxed(&worker->has_assigned, !gmprt_list_is_empty(&worker->assigned));
  if (*task) {
    gmprt_pool_wake_workers(set);
    gmprt_store_relaxed(&worker->balance.ticks_seen, GMPRT_POOL_PREPARING);
  } else if (is_drained(set) && worker->load == 0) {
    status = GMPRT_CLOSED;
  } else {
    worker->balance.rested_at = deadline ? worker->balance.rested_at : ++set->pool.rests;
    status = gmprt_wait_on(g, &set->queue.object, &set->starters, "pool work",
                           deadline ? deadline : GMPRT_NEVER);
    g->waiter.value = gmprt_pointer(worker);
  }
  gmprt_task_set_unlock((gmprt_lua_heap *)g->heap, set);
  return status;
}

/* A worker's life */

void gmprt_pool_note_init(gmprt_lua_heap *heap, gmprt_pool_worker *worker, gmprt_g *init_g) {
  gmprt_task_set_lock(worker->set);
  worker->heap = &heap->base;
  worker->init_g = init_g;
  worker->balance.is_summoned = false;
  gmprt_pool_cancel_unneeded_init(worker);
  gmprt_task_set_unlock(heap, worker->set);
}

void gmprt_pool_lose_worker(gmprt_lua_heap *heap, gmprt_pool_worker *worker) {
  gmprt_task_set *set = worker->set;
  gmprt_task_set_lock(set);
  worker->heap = NULL;
  worker->init_g = NULL;
  worker->has_ended = true;
  gmprt_task_set_end_queued(set, &worker->assigned, GMPRT_TASK_FAILED);
  if (--set->pool.live_workers == 0) {
    set->pool.lost_all_workers = !set->closed;
    set->closed = true;
    gmprt_task_set_fail_queued(set);
  }
  gmprt_pool_wake_workers(set);
  gmprt_task_set_unlock(heap, set);
}

void gmprt_pool_count_families(gmprt_task_set *set, int change) {
  gmprt_task_set_lock(set);
  set->pool.families += change;
  if (set->pool.families == 0)
    gmprt_task_set_wake_all(set, &set->queue.waiters);
  gmprt_task_set_unlock(NULL, set);
}

gmprt_status gmprt_pool_wait_families_begin(gmprt_g *g, gmprt_task_set *set, gmprt_time deadline) {
  gmprt_status status = GMPRT_OK;
  gmprt_task_set_lock(set);
  if (set->pool.families > 0)
    status = gmprt_wait_on(g, &set->queue.object, &set->queue.waiters, "pool close", deadline);
  gmprt_task_set_unlock((gmprt_lua_heap *)g->heap, set);
  return status;
}
