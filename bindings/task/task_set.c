/* task_set.c: what is queued, running and failed in a group or a pool.
 * Nothing here raises or uses a Lua state.
 *
 * A pool's tasks wait in one queue and are never assigned to a heap: a submission only wakes a
 * worker, and whichever worker comes first takes the task. So a busy heap holds up nothing that has
 * not started.
 *
 * Invariants:
 *   - Every task that has joined and not left is in `queued` or `running`. No task gets a place
 *     once `running_count` has reached the limit.
 *   - While a queued task could start, a starter is awake or about to be.
 *   - Waiters of all three kinds are woken with PENDING, and look again for themselves.
 */
#include "task/tasks.h"

/* How long a worker leaves a task to a less loaded heap that has been woken for it. Real time. */
#define BALANCE_DELAY (50 * GMPRT_MILLISECOND)

/* What must be done once the lock is released. */
typedef struct after_unlock {
  gmprt_batch woken;
  gmprt_task *dropped;
} after_unlock;

static gmprt_task *task_of(const gmprt_task_set *set, gmprt_link *link) {
  return gmprt_container_of(link - set->kind, gmprt_task, links);
}

static void lock(gmprt_task_set *set) { gmprt_lock_acquire(&set->queue.object.lock); }

static void unlock(gmprt_lua_heap *heap, gmprt_task_set *set, after_unlock *after) {
  gmprt_lock_release(&set->queue.object.lock);
  if (after->woken.head)
    gmprt_wake_all(heap ? &heap->base : NULL, &after->woken);
  while (after->dropped) {
    gmprt_task *task = after->dropped;
    after->dropped = task->next;
    gmprt_task_drop(heap, task);
  }
}

static gmprt_lua_heap *heap_of(const gmprt_g *g) { return (gmprt_lua_heap *)g->heap; }

static void wake_all(gmprt_task_set *set, gmprt_waitq *queue, after_unlock *after) {
  if (!gmprt_list_is_empty(queue))
    gmprt_waitq_claim_all(&set->queue.object, queue, GMPRT_PENDING, &after->woken);
}

static gmprt_task_error error_of(gmprt_lua_failure *failure) {
  gmprt_lua_failure_retain(failure);
  return (gmprt_task_error){failure, true};
}

/* Making and freeing */

static void destroy(gmprt_object *object) {
  gmprt_task_set *set = (gmprt_task_set *)object;
  gmprt_lua_failure_release(set->first_error.failure);
  gmprt_lua_failure_release(set->last_error.failure);
  if (set->pool.init)
    set->pool.init->destroy(set->pool.init);
  free(set);
}

static void claim_queued(gmprt_task_set *set, gmprt_task **claimed) {
  gmprt_list_each(link, &set->queued) {
    gmprt_task *task = task_of(set, link);
    if (gmprt_task_claim(task)) {
      task->next = *claimed;
      *claimed = task;
    }
  }
}

/* Queued tasks refer to their task set, and so may errors. */
static void shut(gmprt_object *object) {
  gmprt_task_set *set = (gmprt_task_set *)object;
  after_unlock after = {0};
  lock(set);
  set->closed = true;
  claim_queued(set, &after.dropped);
  gmprt_lua_failure *first = set->first_error.failure;
  gmprt_lua_failure *last = set->last_error.failure;
  set->first_error = set->last_error = (gmprt_task_error){0};
  unlock(NULL, set, &after);
  gmprt_lua_failure_release(first);
  gmprt_lua_failure_release(last);
}

static void traverse(gmprt_object *object, gmprt_traversal *traversal) {
  gmprt_task_set *set = (gmprt_task_set *)object;
  lock(set);
  gmprt_task_traverse_failure(traversal, set->first_error.failure);
  gmprt_task_traverse_failure(traversal, set->last_error.failure);
  if (set->pool.init)
    traversal->box(traversal, set->pool.init, 1);
  unlock(NULL, set, &(after_unlock){0});
}

static void starter_ended(gmprt_lua_owner *owner, gmprt_lua_heap *heap, gmprt_status why);
static void goroutine_ended(gmprt_lua_owner *owner, gmprt_lua_heap *heap, gmprt_status why);

gmprt_task_set *gmprt_task_set_new(gmprt_runtime *rt, gmprt_task_set_kind kind, int64_t limit,
                                   int size) {
  static const gmprt_object_type types[] = {[GMPRT_GROUP] = {"group", destroy, shut, traverse},
                                            [GMPRT_POOL] = {"pool", destroy, shut, traverse}};
  gmprt_task_set *set =
      gmprt_queue_new(rt, &types[kind], sizeof *set + (size_t)size * sizeof *set->workers);
  if (!set)
    return NULL;
  gmprt_lock_set_rank(&set->queue.object.lock, TASK_SET);
  gmprt_list_init(&set->room_waiters);
  gmprt_list_init(&set->starters);
  gmprt_list_init(&set->queued);
  gmprt_list_init(&set->running);
  gmprt_list_init(&set->failed);
  set->group.starter_owner.ended = starter_ended;
  set->group.goroutine_owner.ended = goroutine_ended;
  set->kind = kind;
  set->limit = limit;
  set->round = 1;
  set->pool.size = set->pool.live_workers = size;
  for (int i = 0; i < size; i++)
    set->workers[i] = (gmprt_pool_worker){.set = set, .expected = gmprt_clock() + BALANCE_DELAY};
  return gmprt_queue_shared(set);
}

/* Starting tasks. The caller of each static function from here on holds the lock. */

static bool can_start(const gmprt_task_set *set) {
  return set->queued_count > 0 && set->running_count < set->limit;
}

static bool has_room(const gmprt_task_set *set) {
  return set->queued_count + set->running_count < set->limit;
}

static gmprt_pool_worker *worker_of(const gmprt_waiter *waiter) { return waiter->value.as.pointer; }

/* The parked worker whose heap is idle and has the fewest tasks, or NULL. */
static gmprt_waiter *best_idle_worker(gmprt_task_set *set) {
  gmprt_waiter *best = NULL;
  gmprt_list_each(link, &set->starters) {
    gmprt_waiter *waiter = gmprt_container_of(link, gmprt_waiter, link);
    if ((!best || worker_of(waiter)->load < worker_of(best)->load) &&
        gmprt_heap_is_idle(waiter->g->heap))
      best = waiter;
  }
  return best;
}

static bool wake_worker(gmprt_task_set *set, gmprt_waiter *waiter, after_unlock *after) {
  if (!waiter || !gmprt_waiter_claim(&set->queue.object, waiter, GMPRT_PENDING))
    return false;
  worker_of(waiter)->expected = gmprt_clock() + BALANCE_DELAY;
  gmprt_batch_add(&after->woken, waiter->g);
  return true;
}

/* An idle heap will come at once. If none is idle, nobody can tell which will be free first. */
static void wake_starters(gmprt_task_set *set, after_unlock *after) {
  if (gmprt_list_is_empty(&set->starters))
    return;
  bool wake_everyone = set->kind == GMPRT_GROUP || (set->closed && set->queued_count == 0);
  if (wake_everyone || (can_start(set) && !wake_worker(set, best_idle_worker(set), after)))
    wake_all(set, &set->starters, after);
}

/* One at a time: each waiter that finds room wakes the next. */
static void wake_room_waiter(gmprt_task_set *set, after_unlock *after) {
  if (gmprt_list_is_empty(&set->room_waiters) || !has_room(set))
    return;
  gmprt_waiter *waiter = gmprt_waitq_claim(&set->queue.object, &set->room_waiters, GMPRT_PENDING);
  if (waiter)
    gmprt_batch_add(&after->woken, waiter->g);
}

static void give_place(gmprt_task_set *set, gmprt_task *task) {
  gmprt_list_append(&set->running, &task->links[set->kind]);
  task->has_place[set->kind] = true;
  set->running_count++;
}

/* Returns false if the task was dropped meanwhile. */
static bool claim_and_place(gmprt_task_set *set, gmprt_task *task) {
  if (!gmprt_task_claim(task))
    return false;
  gmprt_list_remove(&task->links[set->kind]);
  set->queued_count--;
  give_place(set, task);
  return true;
}

static gmprt_status add_task(gmprt_task_set *set, gmprt_task *task) {
  if (set->closed)
    return set->pool.lost_all_workers ? GMPRT_NOMEM : GMPRT_CLOSED;
  if (set->canceled || task->canceled)
    return GMPRT_CANCELED;
  gmprt_retain(set);
  task->sets[set->kind] = set;
  set->sibling_count += task->is_sibling;
  if (set->kind == GMPRT_GROUP && set->queued_count == 0 && has_room(set)) {
    give_place(set, task);
    return GMPRT_OK;
  }
  gmprt_list_append(&set->queued, &task->links[set->kind]);
  set->queued_count++;
  task->state = GMPRT_TASK_QUEUED;
  return GMPRT_PENDING;
}

gmprt_status gmprt_task_set_join(gmprt_lua_heap *heap, gmprt_task_set *set, gmprt_task *task) {
  after_unlock after = {0};
  lock(set);
  gmprt_object_lock(&task->queue.object);
  gmprt_status status = add_task(set, task);
  gmprt_object_unlock(&task->queue.object);
  if (set->kind == GMPRT_POOL)
    wake_starters(set, &after);
  unlock(heap, set, &after);
  return status;
}

static bool is_queued(gmprt_task *task) {
  gmprt_object_lock(&task->queue.object);
  bool queued = task->state == GMPRT_TASK_QUEUED;
  gmprt_object_unlock(&task->queue.object);
  return queued;
}

gmprt_status gmprt_task_set_place_begin(gmprt_g *g, gmprt_task_set *set, gmprt_task *task) {
  gmprt_status status = GMPRT_INVALID;
  lock(set);
  if (set->running_count < set->limit)
    status = claim_and_place(set, task) ? GMPRT_OK : GMPRT_INVALID;
  else if (is_queued(task))
    status = gmprt_wait_on(g, &set->queue.object, &set->starters, "group limit", GMPRT_NEVER);
  unlock(heap_of(g), set, &(after_unlock){0});
  return status;
}

static bool is_much_lighter(const gmprt_pool_worker *other, const gmprt_pool_worker *worker) {
  return other->load + other->load / 8 < worker->load;
}

/* Tasks that block stay in their heap, so the first worker to wake would otherwise collect a
 * whole burst of them. Returns until when `worker` should leave the queue to another, or 0. */
static gmprt_time defer_to_lighter(gmprt_pool_worker *worker, after_unlock *after) {
  gmprt_task_set *set = worker->set;
  if (worker->load == 0)
    return 0;
  gmprt_waiter *idle = best_idle_worker(set);
  if (idle && is_much_lighter(worker_of(idle), worker))
    wake_worker(set, idle, after);
  for (int i = 0; i < set->pool.size; i++) {
    const gmprt_pool_worker *other = &set->workers[i];
    if (other->expected && is_much_lighter(other, worker) && gmprt_clock() < other->expected)
      return other->expected;
  }
  return 0;
}

/* Tasks that are being dropped are passed over; they leave the queue soon. */
static gmprt_task *place_oldest(gmprt_task_set *set) {
  gmprt_list_each(link, &set->queued) {
    if (claim_and_place(set, task_of(set, link)))
      return task_of(set, link);
  }
  return NULL;
}

gmprt_status gmprt_task_set_take_begin(gmprt_g *g, gmprt_pool_worker *worker, gmprt_task **task) {
  gmprt_task_set *set = worker->set;
  after_unlock after = {0};
  gmprt_status status = GMPRT_OK;
  lock(set);
  worker->expected = 0;
  gmprt_time yield_until = can_start(set) ? defer_to_lighter(worker, &after) : 0;
  *task = can_start(set) && !yield_until ? place_oldest(set) : NULL;
  if (*task) {
    (*task)->worker = worker;
    worker->load++;
    wake_starters(set, &after);
  } else if (set->closed && set->queued_count == 0) {
    status = GMPRT_CLOSED;
  } else {
    status = gmprt_wait_on(g, &set->queue.object, &set->starters, "pool work",
                           yield_until ? yield_until : GMPRT_NEVER);
    g->waiter.value = gmprt_pointer(worker);
  }
  unlock(heap_of(g), set, &after);
  return status;
}

/* Ending tasks */

static void interrupt_each(gmprt_lua_heap *heap, gmprt_task_set *set, gmprt_link *list,
                           after_unlock *after) {
  gmprt_list_each(link, list) {
    gmprt_task *task = task_of(set, link);
    if (gmprt_task_interrupt(heap, task)) {
      task->next = after->dropped;
      after->dropped = task;
    }
  }
}

static void cancel(gmprt_lua_heap *heap, gmprt_task_set *set, after_unlock *after) {
  if (set->canceled)
    return;
  set->canceled = true;
  interrupt_each(heap, set, &set->queued, after);
  interrupt_each(heap, set, &set->running, after);
}

void gmprt_task_set_cancel(gmprt_lua_heap *heap, gmprt_task_set *set) {
  after_unlock after = {0};
  lock(set);
  cancel(heap, set, &after);
  unlock(heap, set, &after);
}

static void note_failure(gmprt_lua_heap *heap, gmprt_task_set *set, gmprt_task *task,
                         after_unlock *after) {
  if (set->first_error.failed || set->group.is_server)
    return;
  if (set->kind == GMPRT_GROUP) {
    set->first_error = error_of(task->failure);
    cancel(heap, set, after);
  } else if (!gmprt_load_relaxed(&task->has_taker)) {
    gmprt_list_append(&set->failed, &task->links[GMPRT_POOL]);
  }
}

/* Wakes those for whom it matters that a task or a goroutine has left. */
static void wake_after_leaving(gmprt_task_set *set, bool was_sibling, after_unlock *after) {
  bool was_last_sibling = was_sibling && --set->sibling_count == 0;
  if (was_last_sibling || set->running_count + set->queued_count == 0)
    wake_all(set, &set->queue.waiters, after);
  wake_starters(set, after);
  wake_room_waiter(set, after);
}

/* Unlocks the set, and shuts and releases the task's connection if it still has one. */
static void unlock_shutting(gmprt_lua_heap *heap, gmprt_task_set *set, gmprt_task *task,
                            after_unlock *after) {
  gmprt_object *conn = set->group.is_server ? task->conn : NULL;
  if (conn)
    task->conn = NULL;
  unlock(heap, set, after);
  if (conn) {
    conn->type->shut(conn);
    gmprt_release(conn);
  }
}

void gmprt_task_set_leave(gmprt_lua_heap *heap, gmprt_task_set *set, gmprt_task *task) {
  after_unlock after = {0};
  lock(set);
  gmprt_list_remove(&task->links[set->kind]);
  if (task->has_place[set->kind])
    set->running_count--;
  else
    set->queued_count--;
  if (set->kind == GMPRT_POOL && task->worker)
    task->worker->load--;
  if (task->outcome == GMPRT_TASK_FAILED)
    note_failure(heap, set, task, &after);
  wake_after_leaving(set, task->is_sibling, &after);
  unlock_shutting(heap, set, task, &after);
}

/* The lock is released for each, so tasks are moved to the back once they have been seen. */
void gmprt_task_set_shut_conns(gmprt_task_set *set) {
  for (lock(set); !gmprt_list_is_empty(&set->running); lock(set)) {
    gmprt_link *link = set->running.next;
    if (!task_of(set, link)->conn)
      break;
    gmprt_list_remove(link);
    gmprt_list_append(&set->running, link);
    unlock_shutting(NULL, set, task_of(set, link), &(after_unlock){0});
  }
  unlock(NULL, set, &(after_unlock){0});
}

void gmprt_task_set_add_goroutine(gmprt_task_set *set, gmprt_lua_g *g) {
  gmprt_retain(set);
  g->owner = &set->group.goroutine_owner;
  lock(set);
  set->running_count++;
  set->sibling_count++;
  unlock(NULL, set, &(after_unlock){0});
}

static void goroutine_ended(gmprt_lua_owner *owner, gmprt_lua_heap *heap, gmprt_status why) {
  gmprt_task_set *set = gmprt_container_of(owner, gmprt_task_set, group.goroutine_owner);
  after_unlock after = {0};
  if (why == GMPRT_NOMEM)
    gmprt_lua_failure_report(heap, NULL, 0);
  lock(set);
  set->running_count--;
  if (why != GMPRT_CLOSED)
    wake_after_leaving(set, true, &after);
  unlock(heap, set, &after);
  gmprt_release(set);
}

/* Makes the failure of a task in `failed` the first for good, which rules out all that came later.
 * Returns the one that it replaces, for the caller to release. */
static gmprt_lua_failure *make_first_error(gmprt_task_set *set, gmprt_task *task) {
  for (gmprt_link *link = &task->links[GMPRT_POOL], *next; link != &set->failed; link = next) {
    next = link->next;
    gmprt_list_remove(link);
  }
  gmprt_lua_failure *replaced = set->first_error.failure;
  set->first_error = error_of(task->failure);
  return replaced;
}

/* Nobody can take the task's error now. So a pool that is never waited for keeps only one. */
void gmprt_task_set_forget(gmprt_task_set *set, gmprt_task *task) {
  gmprt_lua_failure *replaced = NULL;
  lock(set);
  if (gmprt_is_linked(&task->links[GMPRT_POOL])) {
    if (gmprt_load_relaxed(&task->has_taker))
      gmprt_list_remove(&task->links[GMPRT_POOL]);
    else
      replaced = make_first_error(set, task);
  }
  unlock(NULL, set, &(after_unlock){0});
  gmprt_lua_failure_release(replaced);
}

bool gmprt_task_set_may_raise(gmprt_task_set *set, gmprt_task *task) {
  lock(set);
  bool may = gmprt_is_linked(&task->links[GMPRT_POOL]) && !gmprt_load_relaxed(&task->has_taker);
  unlock(NULL, set, &(after_unlock){0});
  return may;
}

void gmprt_task_set_close(gmprt_task_set *set) {
  after_unlock after = {0};
  lock(set);
  set->closed = true;
  wake_starters(set, &after);
  unlock(NULL, set, &after);
}

/* Ends tasks that nobody is left to start, with their initial outcome. */
static void fail_for_lack_of_memory(gmprt_lua_heap *heap, gmprt_task *stranded) {
  while (stranded) {
    gmprt_task *task = stranded;
    stranded = task->next;
    gmprt_task_end(heap, task);
  }
}

static void starter_ended(gmprt_lua_owner *owner, gmprt_lua_heap *heap, gmprt_status why) {
  gmprt_task_set *set = gmprt_container_of(owner, gmprt_task_set, group.starter_owner);
  gmprt_task *stranded = NULL;
  lock(set);
  if (gmprt_load_relaxed(&set->group.finished_starters) > 0) {
    atomic_fetch_sub(&set->group.finished_starters, 1);
  } else if (why != GMPRT_CLOSED) {
    atomic_fetch_add(&set->group.lost_starters, 1);
    claim_queued(set, &stranded);
  }
  unlock(heap, set, &(after_unlock){0});
  fail_for_lack_of_memory(heap, stranded);
  gmprt_release(set);
}

void gmprt_task_set_own_starter(gmprt_task_set *set, gmprt_lua_g *starter) {
  gmprt_retain(set);
  starter->owner = &set->group.starter_owner;
}

void gmprt_task_set_lose_worker(gmprt_lua_heap *heap, gmprt_pool_worker *worker) {
  gmprt_task_set *set = worker->set;
  after_unlock after = {0};
  gmprt_task *stranded = NULL;
  lock(set);
  worker->expected = 0;
  if (--set->pool.live_workers == 0) {
    set->pool.lost_all_workers = !set->closed;
    set->closed = true;
    claim_queued(set, &stranded);
  }
  wake_starters(set, &after);
  unlock(heap, set, &after);
  fail_for_lack_of_memory(heap, stranded);
}

/* Waiting */

static const char *wait_reason(const gmprt_task_set *set, const char *usual) {
  return set->group.is_server ? "net.serve" : usual;
}

gmprt_status gmprt_task_set_ready_begin(gmprt_g *g, gmprt_task_set *set, bool again) {
  after_unlock after = {0};
  gmprt_status status = GMPRT_OK;
  lock(set);
  if (!has_room(set))
    status = gmprt_wait_on(g, &set->queue.object, &set->room_waiters,
                           wait_reason(set, "room for a task"), GMPRT_NEVER);
  if (again && status == GMPRT_PENDING)
    gmprt_waitq_move_to_front(&set->room_waiters, g);
  else if (again)
    wake_room_waiter(set, &after);
  unlock(heap_of(g), set, &after);
  return status;
}

/* Puts in `stale` up to two failures for the caller to release. */
static void end_round(gmprt_task_set *set, gmprt_lua_failure *stale[2], after_unlock *after) {
  for (gmprt_link *link = set->failed.next, *next; link != &set->failed; link = next) {
    next = link->next;
    if (!gmprt_load_relaxed(&task_of(set, link)->has_taker)) {
      stale[0] = make_first_error(set, task_of(set, link));
      break;
    }
    gmprt_list_remove(link);
  }
  stale[1] = set->last_error.failure;
  set->last_error = set->first_error;
  set->first_error = (gmprt_task_error){0};
  set->canceled = false;
  set->round++;
  wake_all(set, &set->queue.waiters, after);
}

gmprt_status gmprt_task_set_wait_begin(gmprt_g *g, gmprt_task_set *set, int64_t *round,
                                       gmprt_time deadline, gmprt_task_error *error) {
  gmprt_object *object = &set->queue.object;
  after_unlock after = {0};
  gmprt_lua_failure *stale[2] = {NULL, NULL};
  gmprt_status status = GMPRT_OK;
  bool overdue = deadline != GMPRT_NEVER && gmprt_clock() >= deadline;
  lock(set);
  if (*round == 0)
    *round = set->round;
  if (*round == set->round) {
    if ((overdue ? set->sibling_count : set->running_count + set->queued_count) == 0)
      end_round(set, stale, &after);
    else
      status =
          gmprt_wait_on(g, object, &set->queue.waiters,
                        set->kind == GMPRT_GROUP ? wait_reason(set, "group wait") : "pool wait",
                        overdue ? GMPRT_NEVER : deadline);
  }
  if (status == GMPRT_OK && set->last_error.failed)
    *error = error_of(set->last_error.failure);
  unlock(heap_of(g), set, &after);
  gmprt_lua_failure_release(stale[0]);
  gmprt_lua_failure_release(stale[1]);
  return status;
}
