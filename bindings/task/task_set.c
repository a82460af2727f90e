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
 *   - A static function that takes a task set expects it locked, unless it locks it.
 *   - Waiters of all three kinds are woken with PENDING, and look again for themselves.
 */
#include "task/tasks.h"

/* How long a worker leaves a task to a less loaded heap that has been woken for it. Real time. */
#define BALANCE_DELAY (50 * GMPRT_MILLISECOND)

static gmprt_task *task_of(const gmprt_task_set *set, gmprt_link *link) {
  return gmprt_container_of(link - set->kind, gmprt_task, links);
}

static void lock(gmprt_task_set *set) { gmprt_lock_acquire(&set->queue.object.lock); }

static void unlock(gmprt_lua_heap *heap, gmprt_task_set *set) {
  gmprt_batch to_wake = set->to_wake;
  gmprt_task *to_end = set->to_end;
  set->to_wake = (gmprt_batch){0};
  set->to_end = NULL;
  gmprt_lock_release(&set->queue.object.lock);
  if (to_wake.head)
    gmprt_wake_all((gmprt_heap *)heap, &to_wake);
  while (to_end) {
    gmprt_task *task = to_end;
    to_end = task->next;
    gmprt_task_end(heap, task);
  }
}

/* For a task that the caller has claimed from the queue, and that will never begin. */
static void end_at_unlock(gmprt_task_set *set, gmprt_task *task, gmprt_task_outcome outcome) {
  task->outcome = outcome;
  task->next = set->to_end;
  set->to_end = task;
}

/* FAILED here means for lack of memory. */
static void end_queued(gmprt_task_set *set, gmprt_task_outcome outcome) {
  gmprt_list_each(link, &set->queued) {
    if (gmprt_task_claim(task_of(set, link)))
      end_at_unlock(set, task_of(set, link), outcome);
  }
}

static gmprt_lua_heap *heap_of(const gmprt_g *g) { return (gmprt_lua_heap *)g->heap; }

static void wake_all(gmprt_task_set *set, gmprt_waitq *queue) {
  if (!gmprt_list_is_empty(queue))
    gmprt_waitq_claim_all(&set->queue.object, queue, GMPRT_PENDING, &set->to_wake);
}

static gmprt_task_error error_of(gmprt_lua_failure *failure) {
  gmprt_lua_failure_retain(failure);
  return (gmprt_task_error){failure, true};
}

/* Starting tasks */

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

static bool wake_worker(gmprt_task_set *set, gmprt_waiter *waiter) {
  if (!waiter || !gmprt_waiter_claim(&set->queue.object, waiter, GMPRT_PENDING))
    return false;
  worker_of(waiter)->expected = gmprt_clock() + BALANCE_DELAY;
  gmprt_batch_add(&set->to_wake, waiter->g);
  return true;
}

/* An idle heap will come at once. If none is idle, nobody can tell which will be free first. */
static void wake_starters(gmprt_task_set *set) {
  if (gmprt_list_is_empty(&set->starters))
    return;
  bool wake_everyone = set->kind == GMPRT_GROUP || (set->closed && set->queued_count == 0);
  if (wake_everyone || (can_start(set) && !wake_worker(set, best_idle_worker(set))))
    wake_all(set, &set->starters);
}

/* One at a time: each waiter that finds room wakes the next. */
static void wake_room_waiter(gmprt_task_set *set) {
  if (gmprt_list_is_empty(&set->room_waiters) || !has_room(set))
    return;
  gmprt_waiter *waiter = gmprt_waitq_claim(&set->queue.object, &set->room_waiters, GMPRT_PENDING);
  if (waiter)
    gmprt_batch_add(&set->to_wake, waiter->g);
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
  lock(set);
  gmprt_object_lock(&task->queue.object);
  gmprt_status status = add_task(set, task);
  gmprt_object_unlock(&task->queue.object);
  if (set->kind == GMPRT_POOL)
    wake_starters(set);
  unlock(heap, set);
  return status;
}

gmprt_status gmprt_task_set_place_begin(gmprt_g *g, gmprt_task_set *set, gmprt_task *task) {
  gmprt_status status = GMPRT_INVALID;
  lock(set);
  if (set->running_count < set->limit)
    status = claim_and_place(set, task) ? GMPRT_OK : GMPRT_INVALID;
  else if (gmprt_task_state_of(task) == GMPRT_TASK_QUEUED)
    status = gmprt_wait_on(g, &set->queue.object, &set->starters, "group limit", GMPRT_NEVER);
  unlock(heap_of(g), set);
  return status;
}

static bool is_much_lighter(const gmprt_pool_worker *other, const gmprt_pool_worker *worker) {
  return other->load + other->load / 8 < worker->load;
}

/* Tasks that block stay in their heap, so the first worker to wake would otherwise collect a
 * whole burst of them. Returns until when `worker` should leave the queue to another, or 0. */
static gmprt_time defer_to_lighter(gmprt_pool_worker *worker) {
  gmprt_task_set *set = worker->set;
  if (worker->load == 0)
    return 0;
  gmprt_waiter *idle = best_idle_worker(set);
  if (idle && is_much_lighter(worker_of(idle), worker))
    wake_worker(set, idle);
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
  gmprt_status status = GMPRT_OK;
  lock(set);
  worker->expected = 0;
  gmprt_time yield_until = can_start(set) ? defer_to_lighter(worker) : 0;
  *task = can_start(set) && !yield_until ? place_oldest(set) : NULL;
  if (*task) {
    (*task)->worker = worker;
    worker->load++;
    wake_starters(set);
  } else if (set->closed && set->queued_count == 0) {
    status = GMPRT_CLOSED;
  } else {
    status = gmprt_wait_on(g, &set->queue.object, &set->starters, "pool work",
                           yield_until ? yield_until : GMPRT_NEVER);
    g->waiter.value = gmprt_pointer(worker);
  }
  unlock(heap_of(g), set);
  return status;
}

/* Ending tasks */

static void interrupt_each(gmprt_lua_heap *heap, gmprt_task_set *set, gmprt_link *list) {
  gmprt_list_each(link, list) {
    if (gmprt_task_interrupt(heap, task_of(set, link)))
      end_at_unlock(set, task_of(set, link), GMPRT_TASK_CANCELED);
  }
}

static void cancel(gmprt_lua_heap *heap, gmprt_task_set *set) {
  if (set->canceled)
    return;
  set->canceled = true;
  interrupt_each(heap, set, &set->queued);
  interrupt_each(heap, set, &set->running);
}

void gmprt_task_set_cancel(gmprt_lua_heap *heap, gmprt_task_set *set) {
  lock(set);
  cancel(heap, set);
  unlock(heap, set);
}

static void note_failure(gmprt_lua_heap *heap, gmprt_task_set *set, gmprt_task *task) {
  if (set->first_error.failed || set->group.is_server)
    return;
  if (set->kind == GMPRT_GROUP) {
    set->first_error = error_of(task->failure);
    cancel(heap, set);
  } else if (!gmprt_load_relaxed(&task->has_taker)) {
    gmprt_list_append(&set->failed, &task->links[GMPRT_POOL]);
  }
}

/* Wakes those for whom it matters that a task or a goroutine has left. */
static void wake_after_leaving(gmprt_task_set *set, bool was_sibling) {
  bool was_last_sibling = was_sibling && --set->sibling_count == 0;
  if (was_last_sibling || set->running_count + set->queued_count == 0)
    wake_all(set, &set->queue.waiters);
  wake_starters(set);
  wake_room_waiter(set);
}

/* Unlocks the set, and shuts and releases the task's connection if it still has one. */
static void unlock_shutting(gmprt_lua_heap *heap, gmprt_task_set *set, gmprt_task *task) {
  gmprt_object *conn = set->group.is_server ? task->conn : NULL;
  if (conn)
    task->conn = NULL;
  unlock(heap, set);
  if (conn) {
    conn->type->shut(conn);
    gmprt_release(conn);
  }
}

void gmprt_task_set_leave(gmprt_lua_heap *heap, gmprt_task_set *set, gmprt_task *task) {
  lock(set);
  gmprt_list_remove(&task->links[set->kind]);
  if (task->has_place[set->kind])
    set->running_count--;
  else
    set->queued_count--;
  if (set->kind == GMPRT_POOL && task->worker)
    task->worker->load--;
  if (task->outcome == GMPRT_TASK_FAILED)
    note_failure(heap, set, task);
  wake_after_leaving(set, task->is_sibling);
  unlock_shutting(heap, set, task);
}

/* The lock is released for each, so tasks are moved to the back once they have been seen. */
void gmprt_task_set_shut_conns(gmprt_task_set *set) {
  for (lock(set); !gmprt_list_is_empty(&set->running); lock(set)) {
    gmprt_link *link = set->running.next;
    if (!task_of(set, link)->conn)
      break;
    gmprt_list_remove(link);
    gmprt_list_append(&set->running, link);
    unlock_shutting(NULL, set, task_of(set, link));
  }
  unlock(NULL, set);
}

void gmprt_task_set_add_goroutine(gmprt_task_set *set, gmprt_lua_g *g) {
  gmprt_retain(set);
  g->owner = &set->group.goroutine_owner;
  lock(set);
  set->running_count++;
  set->sibling_count++;
  unlock(NULL, set);
}

static void goroutine_ended(gmprt_lua_owner *owner, gmprt_lua_heap *heap, gmprt_status why) {
  gmprt_task_set *set = gmprt_container_of(owner, gmprt_task_set, group.goroutine_owner);
  if (why == GMPRT_NOMEM)
    gmprt_lua_failure_report(heap, NULL, 0);
  lock(set);
  set->running_count--;
  if (why != GMPRT_CLOSED)
    wake_after_leaving(set, true);
  unlock(heap, set);
  gmprt_release(set);
}

/* Takes a task out of `failed`. Unless its error has a taker, that becomes the first for good,
 * which rules out all that came later. Returns the failure that it replaces, for the caller to
 * release. */
static gmprt_lua_failure *settle_failure(gmprt_task_set *set, gmprt_task *task) {
  if (gmprt_load_relaxed(&task->has_taker)) {
    gmprt_list_remove(&task->links[GMPRT_POOL]);
    return NULL;
  }
  while (gmprt_is_linked(&task->links[GMPRT_POOL]))
    gmprt_list_remove(set->failed.prev);
  gmprt_lua_failure *replaced = set->first_error.failure;
  set->first_error = error_of(task->failure);
  return replaced;
}

/* Thanks to this, a pool that is never waited for keeps only one error. */
void gmprt_task_set_forget(gmprt_task_set *set, gmprt_task *task) {
  gmprt_lua_failure *replaced = NULL;
  lock(set);
  if (gmprt_is_linked(&task->links[GMPRT_POOL]))
    replaced = settle_failure(set, task);
  unlock(NULL, set);
  gmprt_lua_failure_release(replaced);
}

bool gmprt_task_set_may_raise(gmprt_task_set *set, gmprt_task *task) {
  lock(set);
  bool may = gmprt_is_linked(&task->links[GMPRT_POOL]) && !gmprt_load_relaxed(&task->has_taker);
  unlock(NULL, set);
  return may;
}

void gmprt_task_set_close(gmprt_task_set *set) {
  lock(set);
  set->closed = true;
  wake_starters(set);
  unlock(NULL, set);
}

/* Whatever is queued fails, as it may have been in the dead starter's list. */
static void starter_ended(gmprt_lua_owner *owner, gmprt_lua_heap *heap, gmprt_status why) {
  gmprt_task_set *set = gmprt_container_of(owner, gmprt_task_set, group.starter_owner);
  lock(set);
  if (why != GMPRT_CLOSED) {
    atomic_fetch_add(&set->group.lost_starters, 1);
    end_queued(set, GMPRT_TASK_FAILED);
  }
  unlock(heap, set);
  gmprt_release(set);
}

void gmprt_task_set_lose_worker(gmprt_lua_heap *heap, gmprt_pool_worker *worker) {
  gmprt_task_set *set = worker->set;
  lock(set);
  worker->expected = 0;
  if (--set->pool.live_workers == 0) {
    set->pool.lost_all_workers = !set->closed;
    set->closed = true;
    end_queued(set, GMPRT_TASK_FAILED);
  }
  wake_starters(set);
  unlock(heap, set);
}

/* Waiting */

static const char *wait_reason(const gmprt_task_set *set, const char *usual) {
  return set->group.is_server ? "net.serve" : usual;
}

gmprt_status gmprt_task_set_ready_begin(gmprt_g *g, gmprt_task_set *set, bool again) {
  gmprt_status status = GMPRT_OK;
  lock(set);
  if (!has_room(set))
    status = gmprt_wait_on(g, &set->queue.object, &set->room_waiters,
                           wait_reason(set, "room for a task"), GMPRT_NEVER);
  if (again && status == GMPRT_PENDING)
    gmprt_waitq_move_to_front(&set->room_waiters, g);
  else if (again)
    wake_room_waiter(set);
  unlock(heap_of(g), set);
  return status;
}

/* Puts in `stale` up to two failures for the caller to release. */
static void end_round(gmprt_task_set *set, gmprt_lua_failure *stale[2]) {
  while (!gmprt_list_is_empty(&set->failed))
    stale[0] = settle_failure(set, task_of(set, set->failed.next));
  stale[1] = set->last_error.failure;
  set->last_error = set->first_error;
  set->first_error = (gmprt_task_error){0};
  set->canceled = false;
  set->round++;
  wake_all(set, &set->queue.waiters);
}

gmprt_status gmprt_task_set_wait_begin(gmprt_g *g, gmprt_task_set *set, int64_t *round,
                                       gmprt_time deadline, gmprt_task_error *error) {
  const char *reason = set->kind == GMPRT_GROUP ? wait_reason(set, "group wait") : "pool wait";
  gmprt_lua_failure *stale[2] = {NULL, NULL};
  gmprt_status status = GMPRT_OK;
  bool overdue = deadline != GMPRT_NEVER && gmprt_clock() >= deadline;
  lock(set);
  if (*round == 0)
    *round = set->round;
  int64_t awaited = overdue ? set->sibling_count : set->running_count + set->queued_count;
  if (*round == set->round && awaited == 0)
    end_round(set, stale);
  else if (*round == set->round)
    status = gmprt_wait_on(g, &set->queue.object, &set->queue.waiters, reason,
                           overdue ? GMPRT_NEVER : deadline);
  if (status == GMPRT_OK && set->last_error.failed)
    *error = error_of(set->last_error.failure);
  unlock(heap_of(g), set);
  gmprt_lua_failure_release(stale[0]);
  gmprt_lua_failure_release(stale[1]);
  return status;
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

/* Queued tasks refer to their task set, and so may errors. */
static void shut(gmprt_object *object) {
  gmprt_task_set *set = (gmprt_task_set *)object;
  lock(set);
  set->closed = true;
  end_queued(set, GMPRT_TASK_CANCELED);
  gmprt_lua_failure *first = set->first_error.failure;
  gmprt_lua_failure *last = set->last_error.failure;
  set->first_error = set->last_error = (gmprt_task_error){0};
  unlock(NULL, set);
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
  unlock(NULL, set);
}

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
