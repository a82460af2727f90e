/* task_set.c: the books of a group or a pool. Nothing here raises or uses a Lua state.
 *
 * A pool's tasks wait in one queue and are never assigned to a heap: a submission only wakes a
 * pool worker, and whichever pool worker comes first takes the task. So a busy heap holds up
 * nothing that has not started.
 *
 * Invariants:
 *   - Every task that has joined and not left is in `queued` or `running`, and `running_count`
 *     never passes the limit.
 *   - While a queued task could start, a starter is awake or about to be.
 *   - Waiters of all three kinds are woken with PENDING, and look again for themselves.
 */
#include "task/tasks.h"

/* How long a pool worker leaves a task to a less loaded heap that has been woken for it. Real time.
 */
#define COURTESY (50 * GMPRT_MILLISECOND)

/* What must be done once the lock is released. */
typedef struct aftermath {
  gmprt_batch woken;
  gmprt_task *dropped;
} aftermath;

static gmprt_task *task_of(const gmprt_task_set *task_set, gmprt_link *link) {
  return gmprt_container_of(link - task_set->kind, gmprt_task, links);
}

static void lock(gmprt_task_set *task_set) { gmprt_lock_acquire(&task_set->queue.object.lock); }

static void unlock(gmprt_lua_heap *heap, gmprt_task_set *task_set, aftermath *after) {
  gmprt_lock_release(&task_set->queue.object.lock);
  if (after->woken.head)
    gmprt_wake_all(heap ? &heap->base : NULL, &after->woken);
  while (after->dropped) {
    gmprt_task *task = after->dropped;
    after->dropped = task->next;
    gmprt_task_drop(heap, task);
  }
}

static gmprt_lua_heap *heap_of(const gmprt_g *g) { return (gmprt_lua_heap *)g->heap; }

static void wake_all(gmprt_task_set *task_set, gmprt_waitq *queue, aftermath *after) {
  if (!gmprt_list_is_empty(queue))
    gmprt_waitq_claim_all(&task_set->queue.object, queue, GMPRT_PENDING, &after->woken);
}

static gmprt_verdict verdict_of(gmprt_lua_failure *failure) {
  gmprt_lua_failure_retain(failure);
  return (gmprt_verdict){failure, true};
}

/* Life */

static void destroy(gmprt_object *object) {
  gmprt_task_set *task_set = (gmprt_task_set *)object;
  gmprt_lua_failure_release(task_set->first_failure.failure);
  gmprt_lua_failure_release(task_set->last_verdict.failure);
  if (task_set->init)
    task_set->init->destroy(task_set->init);
  free(task_set);
}

static void claim_queued(gmprt_task_set *task_set, gmprt_task **claimed) {
  gmprt_list_each(link, &task_set->queued) {
    gmprt_task *task = task_of(task_set, link);
    if (gmprt_task_claim(task)) {
      task->next = *claimed;
      *claimed = task;
    }
  }
}

/* Queued tasks refer to their task set, and so may errors. */
static void shut(gmprt_object *object) {
  gmprt_task_set *task_set = (gmprt_task_set *)object;
  aftermath after = {0};
  lock(task_set);
  task_set->closed = true;
  claim_queued(task_set, &after.dropped);
  gmprt_lua_failure *first = task_set->first_failure.failure;
  gmprt_lua_failure *last = task_set->last_verdict.failure;
  task_set->first_failure = task_set->last_verdict = (gmprt_verdict){0};
  unlock(NULL, task_set, &after);
  gmprt_lua_failure_release(first);
  gmprt_lua_failure_release(last);
}

static void traverse(gmprt_object *object, gmprt_traversal *traversal) {
  gmprt_task_set *task_set = (gmprt_task_set *)object;
  lock(task_set);
  gmprt_task_traverse_failure(traversal, task_set->first_failure.failure);
  gmprt_task_traverse_failure(traversal, task_set->last_verdict.failure);
  if (task_set->init)
    traversal->box(traversal, task_set->init, 1);
  unlock(NULL, task_set, &(aftermath){0});
}

static void starter_ended(gmprt_lua_owner *owner, gmprt_lua_heap *heap, gmprt_status why);

gmprt_task_set *gmprt_task_set_new(gmprt_runtime *rt, gmprt_task_set_kind kind, int64_t limit,
                                   int size) {
  static const gmprt_object_type types[] = {[GMPRT_GROUP] = {"group", destroy, shut, traverse},
                                            [GMPRT_POOL] = {"pool", destroy, shut, traverse}};
  gmprt_task_set *task_set = gmprt_queue_new(
      rt, &types[kind], sizeof *task_set + (size_t)size * sizeof *task_set->workers);
  if (!task_set)
    return NULL;
  gmprt_lock_set_rank(&task_set->queue.object.lock, TASK_SET);
  gmprt_list_init(&task_set->seekers);
  gmprt_list_init(&task_set->starters);
  gmprt_list_init(&task_set->queued);
  gmprt_list_init(&task_set->running);
  gmprt_list_init(&task_set->failed);
  task_set->starter_owner.ended = starter_ended;
  task_set->kind = kind;
  task_set->limit = limit;
  task_set->round = 1;
  task_set->size = task_set->live_workers = size;
  for (int i = 0; i < size; i++)
    task_set->workers[i] =
        (gmprt_worker){.task_set = task_set, .expected = gmprt_clock() + COURTESY};
  return gmprt_queue_shared(task_set);
}

/* Starting tasks. The caller of each static function from here on holds the lock. */

static bool can_start(const gmprt_task_set *task_set) {
  return task_set->queued_count > 0 && task_set->running_count < task_set->limit;
}

static bool has_room(const gmprt_task_set *task_set) {
  return task_set->queued_count + task_set->running_count < task_set->limit;
}

static gmprt_worker *worker_of(const gmprt_waiter *waiter) { return waiter->value.as.pointer; }

/* The parked pool worker whose heap is idle and has the fewest tasks, or NULL. */
static gmprt_waiter *best_idle_pool_worker(gmprt_task_set *task_set) {
  gmprt_waiter *best = NULL;
  gmprt_list_each(link, &task_set->starters) {
    gmprt_waiter *waiter = gmprt_container_of(link, gmprt_waiter, link);
    if ((!best || worker_of(waiter)->load < worker_of(best)->load) &&
        gmprt_heap_is_idle(waiter->g->heap))
      best = waiter;
  }
  return best;
}

static bool summon(gmprt_task_set *task_set, gmprt_waiter *pool_worker, aftermath *after) {
  if (!pool_worker || !gmprt_waiter_claim(&task_set->queue.object, pool_worker, GMPRT_PENDING))
    return false;
  worker_of(pool_worker)->expected = gmprt_clock() + COURTESY;
  gmprt_batch_add(&after->woken, pool_worker->g);
  return true;
}

/* An idle heap will come at once. If none is idle, nobody can tell which will be free first. */
static void rouse_starters(gmprt_task_set *task_set, aftermath *after) {
  if (gmprt_list_is_empty(&task_set->starters))
    return;
  bool wake_everyone =
      task_set->kind == GMPRT_GROUP || (task_set->closed && task_set->queued_count == 0);
  if (wake_everyone ||
      (can_start(task_set) && !summon(task_set, best_idle_pool_worker(task_set), after)))
    wake_all(task_set, &task_set->starters, after);
}

/* One at a time: each seeker that finds room wakes the next. */
static void rouse_seeker(gmprt_task_set *task_set, aftermath *after) {
  if (gmprt_list_is_empty(&task_set->seekers) || !has_room(task_set))
    return;
  gmprt_waiter *seeker =
      gmprt_waitq_claim(&task_set->queue.object, &task_set->seekers, GMPRT_PENDING);
  if (seeker)
    gmprt_batch_add(&after->woken, seeker->g);
}

static void give_place(gmprt_task_set *task_set, gmprt_task *task) {
  gmprt_list_append(&task_set->running, &task->links[task_set->kind]);
  task->has_place[task_set->kind] = true;
  task_set->running_count++;
}

/* Returns false if the task was dropped meanwhile. */
static bool promote(gmprt_task_set *task_set, gmprt_task *task) {
  if (!gmprt_task_claim(task))
    return false;
  gmprt_list_remove(&task->links[task_set->kind]);
  task_set->queued_count--;
  give_place(task_set, task);
  return true;
}

static gmprt_status enrol(gmprt_task_set *task_set, gmprt_task *task) {
  if (task_set->closed)
    return task_set->starved ? GMPRT_NOMEM : GMPRT_CLOSED;
  if (task_set->canceled || task->canceled)
    return GMPRT_CANCELED;
  gmprt_retain(task_set);
  task->task_sets[task_set->kind] = task_set;
  task_set->sibling_count += task->is_sibling;
  if (task_set->kind == GMPRT_GROUP && task_set->queued_count == 0 && has_room(task_set)) {
    give_place(task_set, task);
    return GMPRT_OK;
  }
  gmprt_list_append(&task_set->queued, &task->links[task_set->kind]);
  task_set->queued_count++;
  task->state = GMPRT_TASK_QUEUED;
  return GMPRT_PENDING;
}

gmprt_status gmprt_task_set_join(gmprt_lua_heap *heap, gmprt_task_set *task_set, gmprt_task *task) {
  aftermath after = {0};
  lock(task_set);
  gmprt_object_lock(&task->queue.object);
  gmprt_status status = enrol(task_set, task);
  gmprt_object_unlock(&task->queue.object);
  if (task_set->kind == GMPRT_POOL)
    rouse_starters(task_set, &after);
  unlock(heap, task_set, &after);
  return status;
}

static bool is_queued(gmprt_task *task) {
  gmprt_object_lock(&task->queue.object);
  bool queued = task->state == GMPRT_TASK_QUEUED;
  gmprt_object_unlock(&task->queue.object);
  return queued;
}

gmprt_status gmprt_task_set_place_begin(gmprt_g *g, gmprt_task_set *task_set, gmprt_task *task) {
  gmprt_status status = GMPRT_INVALID;
  lock(task_set);
  if (task_set->running_count < task_set->limit)
    status = promote(task_set, task) ? GMPRT_OK : GMPRT_INVALID;
  else if (is_queued(task))
    status =
        gmprt_wait_on(g, &task_set->queue.object, &task_set->starters, "group limit", GMPRT_NEVER);
  unlock(heap_of(g), task_set, &(aftermath){0});
  return status;
}

static bool is_much_lighter(const gmprt_worker *other, const gmprt_worker *worker) {
  return other->load + other->load / 8 < worker->load;
}

/* Tasks that block stay in their heap, so the first pool worker to wake would otherwise collect a
 * whole burst of them. Returns until when `worker` should leave the queue to another, or 0. */
static gmprt_time give_way(gmprt_worker *worker, aftermath *after) {
  gmprt_task_set *task_set = worker->task_set;
  if (worker->load == 0)
    return 0;
  gmprt_waiter *idle = best_idle_pool_worker(task_set);
  if (idle && is_much_lighter(worker_of(idle), worker))
    summon(task_set, idle, after);
  for (int i = 0; i < task_set->size; i++) {
    const gmprt_worker *other = &task_set->workers[i];
    if (other->expected && is_much_lighter(other, worker) && gmprt_clock() < other->expected)
      return other->expected;
  }
  return 0;
}

/* Tasks that are being dropped are passed over; they leave the queue soon. */
static gmprt_task *promote_oldest(gmprt_task_set *task_set) {
  gmprt_list_each(link, &task_set->queued) {
    if (promote(task_set, task_of(task_set, link)))
      return task_of(task_set, link);
  }
  return NULL;
}

gmprt_status gmprt_task_set_take_begin(gmprt_g *g, gmprt_worker *worker, gmprt_task **task) {
  gmprt_task_set *task_set = worker->task_set;
  aftermath after = {0};
  gmprt_status status = GMPRT_OK;
  lock(task_set);
  worker->expected = 0;
  gmprt_time yield_until = can_start(task_set) ? give_way(worker, &after) : 0;
  *task = can_start(task_set) && !yield_until ? promote_oldest(task_set) : NULL;
  if (*task) {
    (*task)->worker = worker;
    worker->load++;
    rouse_starters(task_set, &after);
  } else if (task_set->closed && task_set->queued_count == 0) {
    status = GMPRT_CLOSED;
  } else {
    status = gmprt_wait_on(g, &task_set->queue.object, &task_set->starters, "pool work",
                           yield_until ? yield_until : GMPRT_NEVER);
    g->waiter.value = gmprt_pointer(worker);
  }
  unlock(heap_of(g), task_set, &after);
  return status;
}

/* Ending tasks */

static void interrupt_each(gmprt_lua_heap *heap, gmprt_task_set *task_set, gmprt_link *list,
                           aftermath *after) {
  gmprt_list_each(link, list) {
    gmprt_task *task = task_of(task_set, link);
    if (gmprt_task_interrupt(heap, task)) {
      task->next = after->dropped;
      after->dropped = task;
    }
  }
}

static void cancel(gmprt_lua_heap *heap, gmprt_task_set *task_set, aftermath *after) {
  if (task_set->canceled)
    return;
  task_set->canceled = true;
  interrupt_each(heap, task_set, &task_set->queued, after);
  interrupt_each(heap, task_set, &task_set->running, after);
}

void gmprt_task_set_cancel(gmprt_lua_heap *heap, gmprt_task_set *task_set) {
  aftermath after = {0};
  lock(task_set);
  cancel(heap, task_set, &after);
  unlock(heap, task_set, &after);
}

static void note_failure(gmprt_lua_heap *heap, gmprt_task_set *task_set, gmprt_task *task,
                         aftermath *after) {
  if (task_set->first_failure.failed)
    return;
  if (task_set->kind == GMPRT_GROUP) {
    task_set->first_failure = verdict_of(task->failure);
    cancel(heap, task_set, after);
  } else if (!gmprt_load_relaxed(&task->spoken_for)) {
    gmprt_list_append(&task_set->failed, &task->links[GMPRT_POOL]);
  }
}

void gmprt_task_set_leave(gmprt_lua_heap *heap, gmprt_task_set *task_set, gmprt_task *task) {
  aftermath after = {0};
  lock(task_set);
  gmprt_list_remove(&task->links[task_set->kind]);
  if (task->has_place[task_set->kind])
    task_set->running_count--;
  else
    task_set->queued_count--;
  if (task_set->kind == GMPRT_POOL && task->worker)
    task->worker->load--;
  if (task->outcome == GMPRT_TASK_FAILED)
    note_failure(heap, task_set, task, &after);
  bool was_last_sibling = task->is_sibling && --task_set->sibling_count == 0;
  if (was_last_sibling || task_set->running_count + task_set->queued_count == 0)
    wake_all(task_set, &task_set->queue.waiters, &after);
  rouse_starters(task_set, &after);
  rouse_seeker(task_set, &after);
  unlock(heap, task_set, &after);
}

/* Makes the failure of a task in `failed` the first for good, which rules out all that came later.
 * Returns the one that it replaces, for the caller to release. */
static gmprt_lua_failure *settle_on(gmprt_task_set *task_set, gmprt_task *task) {
  for (gmprt_link *link = &task->links[GMPRT_POOL], *next; link != &task_set->failed; link = next) {
    next = link->next;
    gmprt_list_remove(link);
  }
  gmprt_lua_failure *replaced = task_set->first_failure.failure;
  task_set->first_failure = verdict_of(task->failure);
  return replaced;
}

/* Nobody can take the task's error now. So a pool that is never waited for keeps only one. */
void gmprt_task_set_forget(gmprt_task_set *task_set, gmprt_task *task) {
  gmprt_lua_failure *replaced = NULL;
  lock(task_set);
  if (gmprt_is_linked(&task->links[GMPRT_POOL])) {
    if (gmprt_load_relaxed(&task->spoken_for))
      gmprt_list_remove(&task->links[GMPRT_POOL]);
    else
      replaced = settle_on(task_set, task);
  }
  unlock(NULL, task_set, &(aftermath){0});
  gmprt_lua_failure_release(replaced);
}

bool gmprt_task_set_may_raise(gmprt_task_set *task_set, gmprt_task *task) {
  lock(task_set);
  bool may = gmprt_is_linked(&task->links[GMPRT_POOL]) && !gmprt_load_relaxed(&task->spoken_for);
  unlock(NULL, task_set, &(aftermath){0});
  return may;
}

void gmprt_task_set_close(gmprt_task_set *task_set) {
  aftermath after = {0};
  lock(task_set);
  task_set->closed = true;
  rouse_starters(task_set, &after);
  unlock(NULL, task_set, &after);
}

/* Ends tasks that nobody is left to start, with the outcome that they were born with. */
static void fail_for_lack_of_memory(gmprt_lua_heap *heap, gmprt_task *stranded) {
  while (stranded) {
    gmprt_task *task = stranded;
    stranded = task->next;
    gmprt_task_end(heap, task);
  }
}

static void starter_ended(gmprt_lua_owner *owner, gmprt_lua_heap *heap, gmprt_status why) {
  gmprt_task_set *task_set = gmprt_container_of(owner, gmprt_task_set, starter_owner);
  gmprt_task *stranded = NULL;
  lock(task_set);
  if (gmprt_load_relaxed(&task_set->resignations) > 0) {
    atomic_fetch_sub(&task_set->resignations, 1);
  } else if (why != GMPRT_CLOSED) {
    atomic_fetch_add(&task_set->lost_starters, 1);
    claim_queued(task_set, &stranded);
  }
  unlock(heap, task_set, &(aftermath){0});
  fail_for_lack_of_memory(heap, stranded);
  gmprt_release(task_set);
}

void gmprt_task_set_own_starter(gmprt_task_set *task_set, gmprt_lua_g *starter) {
  gmprt_retain(task_set);
  starter->owner = &task_set->starter_owner;
}

void gmprt_task_set_lose_worker(gmprt_lua_heap *heap, gmprt_worker *worker) {
  gmprt_task_set *task_set = worker->task_set;
  aftermath after = {0};
  gmprt_task *stranded = NULL;
  lock(task_set);
  worker->expected = 0;
  if (--task_set->live_workers == 0) {
    task_set->starved = !task_set->closed;
    task_set->closed = true;
    claim_queued(task_set, &stranded);
  }
  rouse_starters(task_set, &after);
  unlock(heap, task_set, &after);
  fail_for_lack_of_memory(heap, stranded);
}

/* Waiting */

gmprt_status gmprt_task_set_ready_begin(gmprt_g *g, gmprt_task_set *task_set, bool again) {
  aftermath after = {0};
  gmprt_status status = GMPRT_OK;
  lock(task_set);
  if (!has_room(task_set))
    status = gmprt_wait_on(g, &task_set->queue.object, &task_set->seekers, "room for a task",
                           GMPRT_NEVER);
  if (again && status == GMPRT_PENDING)
    gmprt_waitq_move_to_front(&task_set->seekers, g);
  else if (again)
    rouse_seeker(task_set, &after);
  unlock(heap_of(g), task_set, &after);
  return status;
}

/* Puts in `stale` up to two failures for the caller to release. */
static void end_round(gmprt_task_set *task_set, gmprt_lua_failure *stale[2], aftermath *after) {
  for (gmprt_link *link = task_set->failed.next, *next; link != &task_set->failed; link = next) {
    next = link->next;
    if (!gmprt_load_relaxed(&task_of(task_set, link)->spoken_for)) {
      stale[0] = settle_on(task_set, task_of(task_set, link));
      break;
    }
    gmprt_list_remove(link);
  }
  stale[1] = task_set->last_verdict.failure;
  task_set->last_verdict = task_set->first_failure;
  task_set->first_failure = (gmprt_verdict){0};
  task_set->canceled = false;
  task_set->round++;
  wake_all(task_set, &task_set->queue.waiters, after);
}

gmprt_status gmprt_task_set_wait_begin(gmprt_g *g, gmprt_task_set *task_set, int64_t *round,
                                       gmprt_time deadline, gmprt_verdict *verdict) {
  gmprt_object *object = &task_set->queue.object;
  aftermath after = {0};
  gmprt_lua_failure *stale[2] = {NULL, NULL};
  gmprt_status status = GMPRT_OK;
  bool overdue = deadline != GMPRT_NEVER && gmprt_clock() >= deadline;
  lock(task_set);
  if (*round == 0)
    *round = task_set->round;
  if (*round == task_set->round) {
    if ((overdue ? task_set->sibling_count : task_set->running_count + task_set->queued_count) == 0)
      end_round(task_set, stale, &after);
    else
      status = gmprt_wait_on(g, object, &task_set->queue.waiters,
                             task_set->kind == GMPRT_GROUP ? "group wait" : "pool wait",
                             overdue ? GMPRT_NEVER : deadline);
  }
  if (status == GMPRT_OK && task_set->last_verdict.failed)
    *verdict = verdict_of(task_set->last_verdict.failure);
  unlock(heap_of(g), task_set, &after);
  gmprt_lua_failure_release(stale[0]);
  gmprt_lua_failure_release(stale[1]);
  return status;
}
