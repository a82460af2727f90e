/* task_set.c: what is queued, running and failed in a group or a pool.
 * Nothing here raises or uses a Lua state.
 *
 * How a pool's tasks reach its heaps is in pool_queue.c and pool_lanes.c.
 *
 * Invariants:
 *   - Every task that has joined and not left is in `queued`, `running` or a worker's `assigned`,
 *     unless it has a `lane`. Only one that `ignores_limit` gets a place once `running_count` has
 *     reached the limit.
 *   - The tasks in a set are shared if, and only if, the set is.
 *   - While a queued task could start, a starter is awake or about to be.
 *   - A static function that takes a task set expects it locked, unless it locks it.
 *   - Waiters of all three kinds are woken with PENDING, and look again for themselves.
 */
#include "task/task_set.h"

static GMPRT_NOINLINE void unlock_and_follow_up(gmprt_lua_heap *heap, gmprt_task_set *set) {
  gmprt_batch to_wake = set->to_wake;
  gmprt_task *to_end = set->to_end;
  set->to_wake = (gmprt_batch){0};
  set->to_end = NULL;
  if (set->pool.lanes)
    gmprt_pool_lanes_update_flags(set);
  gmprt_object_unlock(&set->queue.object);
  if (to_wake.head)
    gmprt_wake_all((gmprt_heap *)heap, &to_wake);
  while (to_end) {
    gmprt_task *task = to_end;
    to_end = task->next;
    gmprt_task_end(heap, task);
  }
}

void gmprt_task_set_unlock(gmprt_lua_heap *heap, gmprt_task_set *set) {
  if (set->to_wake.head || set->to_end || set->pool.lanes)
    unlock_and_follow_up(heap, set);
  else
    gmprt_object_unlock(&set->queue.object);
}

/* For a task that the caller has claimed from the queue, and that will never begin. */
static void end_at_unlock(gmprt_task_set *set, gmprt_task *task, gmprt_task_outcome outcome) {
  task->outcome = outcome;
  task->next = set->to_end;
  set->to_end = task;
}

void gmprt_task_set_end_queued(gmprt_task_set *set, gmprt_link *list, gmprt_task_outcome outcome) {
  gmprt_list_each(link, list) {
    if (gmprt_task_claim(gmprt_task_of(set, link)))
      end_at_unlock(set, gmprt_task_of(set, link), outcome);
  }
}

static void fail_queued(gmprt_lua_heap *heap, gmprt_task_set *set, gmprt_link *list) {
  (void)heap;
  gmprt_task_set_end_queued(set, list, GMPRT_TASK_FAILED);
}

static void drop_queued(gmprt_lua_heap *heap, gmprt_task_set *set, gmprt_link *list) {
  (void)heap;
  gmprt_task_set_end_queued(set, list, GMPRT_TASK_CANCELED);
}

/* Call it after setting `closed` or `canceled`. The tasks that have not begun come first. */
static void each_list(gmprt_lua_heap *heap, gmprt_task_set *set, gmprt_task_list_visitor visit) {
  gmprt_pool_lanes_update_refusal(set);
  visit(heap, set, &set->queued);
  for (int i = 0; i < set->pool.size; i++)
    visit(heap, set, &set->workers[i].assigned);
  gmprt_pool_lanes_each_list(heap, set, visit);
  visit(heap, set, &set->running);
}

void gmprt_task_set_fail_queued(gmprt_task_set *set) { each_list(NULL, set, fail_queued); }

static bool has_no_tasks(const gmprt_task_set *set) {
  return set->running_count + set->queued_count == 0 &&
         (set->kind == GMPRT_GROUP || gmprt_pool_lanes_are_finished(set));
}

static gmprt_lua_heap *heap_of(const gmprt_g *g) { return (gmprt_lua_heap *)g->heap; }

static gmprt_task_error error_of(gmprt_lua_failure *failure) {
  gmprt_lua_failure_retain(failure);
  return (gmprt_task_error){failure, true};
}

/* Starting tasks */

static bool has_room(const gmprt_task_set *set) {
  return set->queued_count + set->running_count < set->limit;
}

static void wake_starters(gmprt_task_set *set) {
  if (set->kind == GMPRT_POOL)
    gmprt_pool_wake_workers(set);
  else
    gmprt_task_set_wake_all(set, &set->starters);
}

/* One at a time: each waiter that finds room wakes the next. */
static void wake_room_waiter(gmprt_task_set *set) {
  if (gmprt_list_is_empty(&set->room_waiters) || !has_room(set))
    return;
  gmprt_waiter *waiter = gmprt_waitq_claim(&set->queue.object, &set->room_waiters, GMPRT_PENDING);
  if (waiter)
    gmprt_batch_add(&set->to_wake, waiter->g);
}

/* A successor is work that the pool has already accepted, so closing does not refuse it. The worker
 * that queues it is there to take it. */
static gmprt_status add_task(gmprt_task_set *set, gmprt_task *task) {
  if (set->closed && !task->is_successor)
    return set->pool.lost_all_workers ? GMPRT_NOMEM : GMPRT_CLOSED;
  if (set->canceled || task->canceled)
    return GMPRT_CANCELED;
  gmprt_retain(set);
  task->sets[set->kind] = set;
  set->sibling_count += task->is_sibling;
  set->world = task->world ? task->world : set->world;
  bool starts_now = set->kind == GMPRT_GROUP && set->queued_count == 0 && has_room(set);
  gmprt_list_insert_after(task->is_successor ? &set->queued : set->queued.prev,
                          &task->links[set->kind]);
  set->queued_count++;
  if (starts_now) {
    gmprt_task_set_place(set, task, &set->running);
    return GMPRT_OK;
  }
  task->state = GMPRT_TASK_QUEUED;
  return GMPRT_PENDING;
}

gmprt_status gmprt_task_set_join(gmprt_lua_heap *heap, gmprt_task_set *set, gmprt_task *task) {
  if (set->pool.lanes && !task->worker && !task->is_successor &&
      gmprt_pool_lanes_add(heap, set, task))
    return GMPRT_PENDING;
  if (set->queue.object.shared != task->queue.object.shared)
    gmprt_object_share(set->queue.object.shared ? &task->queue.object : &set->queue.object);
  gmprt_task_set_lock(set);
  gmprt_object_lock(&task->queue.object);
  gmprt_status status = add_task(set, task);
  gmprt_object_unlock(&task->queue.object);
  if (set->kind == GMPRT_POOL && status == GMPRT_PENDING)
    gmprt_pool_offer(set, task);
  gmprt_task_set_unlock(heap, set);
  return status;
}

/* Another heap could take the room in a shared group that has a limit. */
bool gmprt_task_set_starts_at_once(gmprt_task_set *set) {
  gmprt_task_set_lock(set);
  bool starts =
      !set->canceled && (set->limit == INT64_MAX || (!set->queue.object.shared && has_room(set)));
  gmprt_object_unlock(&set->queue.object);
  return starts;
}

gmprt_status gmprt_task_set_place_begin(gmprt_g *g, gmprt_task_set *set, gmprt_task *task) {
  gmprt_status status = GMPRT_INVALID;
  gmprt_task_set_lock(set);
  if (set->running_count < set->limit)
    status = gmprt_task_claim(task) ? GMPRT_OK : GMPRT_INVALID;
  else if (gmprt_task_state_of(task) == GMPRT_TASK_QUEUED)
    status = gmprt_wait_on(g, &set->queue.object, &set->starters, "group limit", GMPRT_NEVER);
  if (status == GMPRT_OK)
    gmprt_task_set_place(set, task, &set->running);
  gmprt_task_set_unlock(heap_of(g), set);
  return status;
}

/* Ending tasks */

static void interrupt_each(gmprt_lua_heap *heap, gmprt_task_set *set, gmprt_link *list) {
  gmprt_list_each(link, list) {
    if (gmprt_task_interrupt(heap, gmprt_task_of(set, link)))
      end_at_unlock(set, gmprt_task_of(set, link), GMPRT_TASK_CANCELED);
  }
}

static void cancel(gmprt_lua_heap *heap, gmprt_task_set *set) {
  if (set->canceled)
    return;
  set->canceled = true;
  each_list(heap, set, interrupt_each);
}

void gmprt_task_set_cancel(gmprt_lua_heap *heap, gmprt_task_set *set) {
  gmprt_task_set_lock(set);
  cancel(heap, set);
  gmprt_task_set_unlock(heap, set);
}

static void note_failure(gmprt_lua_heap *heap, gmprt_task_set *set, gmprt_task *task) {
  if (set->first_error.failed || set->group.is_server || set->group.has_on_error)
    return;
  if (set->kind == GMPRT_GROUP) {
    set->first_error = error_of(task->failure);
    cancel(heap, set);
  } else if (!gmprt_load_relaxed(&task->has_taker)) {
    gmprt_list_append(&set->failed, &task->links[GMPRT_POOL]);
  }
}

/* Where all heaps make one call, the first error stands for the others, which are not reported.
 * This comes before the task leaves, as whoever is woken then may end the process. */
static void merge_failure(gmprt_lua_heap *heap, gmprt_task_set *set, gmprt_task *task) {
  gmprt_task_set_lock(set);
  if (!set->first_error.failed)
    set->first_error = error_of(task->failure);
  bool is_first = set->first_error.failure == task->failure;
  gmprt_task_set_unlock(heap, set);
  if (!is_first)
    gmprt_lua_failure_take(heap, task->failure);
}

/* Wakes those for whom it matters that a task or a goroutine has left. */
static void wake_after_leaving(gmprt_task_set *set, bool was_sibling) {
  bool was_last_sibling = was_sibling && --set->sibling_count == 0;
  if (was_last_sibling)
    set->world = NULL;
  if (!gmprt_list_is_empty(&set->queue.waiters) && (was_last_sibling || has_no_tasks(set)))
    gmprt_task_set_wake_all(set, &set->queue.waiters);
  wake_starters(set);
  wake_room_waiter(set);
}

/* Unlocks the set, and shuts and releases the task's connection if it still has one. */
static void unlock_shutting(gmprt_lua_heap *heap, gmprt_task_set *set, gmprt_task *task) {
  gmprt_object *conn = set->group.is_server ? task->conn : NULL;
  if (conn)
    task->conn = NULL;
  gmprt_task_set_unlock(heap, set);
  if (conn) {
    conn->type->shut(conn);
    gmprt_release(conn);
  }
}

static void remove_task(gmprt_task_set *set, gmprt_task *task) {
  gmprt_list_remove(&task->links[set->kind]);
  if (task->has_place[set->kind])
    set->running_count--;
  else
    set->queued_count--;
  if (set->kind == GMPRT_POOL && task->has_place[GMPRT_POOL]) {
    task->worker->load--;
    if (gmprt_unlikely(task->worker->init_g))
      gmprt_pool_cancel_unneeded_init(task->worker);
  }
}

/* A failure and the end of its task are recorded under one hold of the lock, for :wait() to see
 * both. */
static void leave_lanes(gmprt_lua_heap *heap, gmprt_task_set *set, gmprt_task *task) {
  bool has_begun = task->has_place[GMPRT_POOL], has_failed = task->outcome == GMPRT_TASK_FAILED;
  if (has_begun && !has_failed && !gmprt_pool_lanes_leave(set, task))
    return;
  gmprt_task_set_lock(set);
  if (!has_begun)
    gmprt_pool_lanes_drop(set, task);
  else if (has_failed)
    gmprt_pool_lanes_leave(set, task);
  if (has_failed)
    note_failure(heap, set, task);
  wake_after_leaving(set, false);
  gmprt_task_set_unlock(heap, set);
}

void gmprt_task_set_leave(gmprt_lua_heap *heap, gmprt_task_set *set, gmprt_task *task) {
  if (task->lane && set->kind == GMPRT_POOL) {
    leave_lanes(heap, set, task);
    return;
  }
  if (task->outcome == GMPRT_TASK_FAILED && set->group.runs_all)
    merge_failure(heap, set, task);
  gmprt_task_set_lock(set);
  remove_task(set, task);
  if (task->outcome == GMPRT_TASK_FAILED)
    note_failure(heap, set, task);
  wake_after_leaving(set, task->is_sibling);
  unlock_shutting(heap, set, task);
}

/* The lock is released for each, so tasks are moved to the back once they have been seen. */
void gmprt_task_set_shut_conns(gmprt_task_set *set) {
  for (gmprt_task_set_lock(set); !gmprt_list_is_empty(&set->running); gmprt_task_set_lock(set)) {
    gmprt_link *link = set->running.next;
    if (!gmprt_task_of(set, link)->conn)
      break;
    gmprt_list_remove(link);
    gmprt_list_append(&set->running, link);
    unlock_shutting(NULL, set, gmprt_task_of(set, link));
  }
  gmprt_task_set_unlock(NULL, set);
}

void gmprt_task_set_add_goroutine(gmprt_task_set *set, gmprt_lua_g *g) {
  gmprt_retain(set);
  g->owner = &set->group.goroutine_owner;
  gmprt_task_set_lock(set);
  set->running_count++;
  set->sibling_count++;
  set->world = g->base.in_world ? gmprt_world_of(&g->base) : set->world;
  gmprt_task_set_unlock(NULL, set);
}

static void goroutine_ended(gmprt_lua_owner *owner, gmprt_lua_heap *heap, gmprt_status why) {
  gmprt_task_set *set = gmprt_container_of(owner, gmprt_task_set, group.goroutine_owner);
  if (why == GMPRT_NOMEM)
    gmprt_lua_failure_report(heap, NULL, 0);
  gmprt_task_set_lock(set);
  set->running_count--;
  if (why != GMPRT_CLOSED)
    wake_after_leaving(set, true);
  gmprt_task_set_unlock(heap, set);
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
  gmprt_task_set_lock(set);
  if (gmprt_is_linked(&task->links[GMPRT_POOL]))
    replaced = settle_failure(set, task);
  gmprt_task_set_unlock(NULL, set);
  gmprt_lua_failure_release(replaced);
}

bool gmprt_task_set_may_raise(gmprt_task_set *set, gmprt_task *task) {
  gmprt_task_set_lock(set);
  bool may = gmprt_is_linked(&task->links[GMPRT_POOL]) && !gmprt_load_relaxed(&task->has_taker);
  gmprt_task_set_unlock(NULL, set);
  return may;
}

void gmprt_task_set_close(gmprt_task_set *set) {
  gmprt_task_set_lock(set);
  set->closed = true;
  gmprt_pool_lanes_update_refusal(set);
  wake_starters(set);
  gmprt_task_set_unlock(NULL, set);
}

/* Whatever is queued fails, as it may have been in the dead starter's list. */
static void starter_ended(gmprt_lua_owner *owner, gmprt_lua_heap *heap, gmprt_status why) {
  gmprt_task_set *set = gmprt_container_of(owner, gmprt_task_set, group.starter_owner);
  gmprt_task_set_lock(set);
  if (why != GMPRT_CLOSED) {
    atomic_fetch_add(&set->group.lost_starters, 1);
    gmprt_task_set_end_queued(set, &set->queued, GMPRT_TASK_FAILED);
  }
  gmprt_task_set_unlock(heap, set);
  gmprt_release(set);
}

/* Waiting */

static const char *wait_reason(const gmprt_task_set *set, const char *usual) {
  return set->group.is_server ? "net.serve" : usual;
}

bool gmprt_task_set_has_room(gmprt_task_set *set) {
  gmprt_task_set_lock(set);
  bool has = has_room(set);
  gmprt_task_set_unlock(NULL, set);
  return has;
}

gmprt_status gmprt_task_set_ready_begin(gmprt_g *g, gmprt_task_set *set, bool again) {
  gmprt_status status = GMPRT_OK;
  gmprt_task_set_lock(set);
  if (!has_room(set))
    status = gmprt_wait_on(g, &set->queue.object, &set->room_waiters,
                           wait_reason(set, "room for a task"), GMPRT_NEVER);
  if (again && status == GMPRT_PENDING)
    gmprt_waitq_move_to_front(&set->room_waiters, g);
  else if (again)
    wake_room_waiter(set);
  gmprt_task_set_unlock(heap_of(g), set);
  return status;
}

/* An error counts until on_error has dealt with it. */
static bool is_empty(const gmprt_task_set *set) {
  return has_no_tasks(set) && !set->group.errors.first && !set->group.errors.has_dispatcher;
}

/* Any waiter was woken when the group became empty. */
bool gmprt_task_set_end_quiet_round(gmprt_task_set *set) {
  bool is_quiet = !set->queue.object.shared && is_empty(set) && !set->canceled &&
                  !set->first_error.failed && !set->last_error.failed;
  if (is_quiet)
    set->round++;
  return is_quiet;
}

/* Puts in `stale` up to two failures for the caller to release. */
static void end_round(gmprt_task_set *set, gmprt_lua_failure *stale[2]) {
  while (!gmprt_list_is_empty(&set->failed))
    stale[0] = settle_failure(set, gmprt_task_of(set, set->failed.next));
  stale[1] = set->last_error.failure;
  set->last_error = set->first_error;
  set->first_error = (gmprt_task_error){0};
  if (set->canceled) {
    set->canceled = false;
    gmprt_pool_lanes_update_refusal(set);
  }
  set->round++;
  gmprt_task_set_wake_all(set, &set->queue.waiters);
}

static bool awaits_siblings(const gmprt_g *g, const gmprt_task_set *set) {
  return set->sibling_count > 0 && !gmprt_is_outside(g, set->world);
}

gmprt_status gmprt_task_set_wait_begin(gmprt_g *g, gmprt_task_set *set, int64_t *round,
                                       gmprt_time deadline, gmprt_task_error *error) {
  const char *reason = set->kind == GMPRT_GROUP ? wait_reason(set, "group wait") : "pool wait";
  gmprt_lua_failure *stale[2] = {NULL, NULL};
  gmprt_status status = GMPRT_OK;
  bool overdue = deadline != GMPRT_NEVER && gmprt_clock() >= deadline;
  gmprt_task_set_lock(set);
  if (set->pool.lanes)
    atomic_store(&set->pool.lanes->is_awaited, true);
  if (*round == 0)
    *round = set->round;
  if (*round == set->round && (overdue ? !awaits_siblings(g, set) : is_empty(set)))
    end_round(set, stale);
  else if (*round == set->round)
    status = gmprt_wait_on(g, &set->queue.object, &set->queue.waiters, reason,
                           overdue ? GMPRT_NEVER : deadline);
  if (status == GMPRT_OK && set->last_error.failed)
    *error = error_of(set->last_error.failure);
  gmprt_task_set_unlock(heap_of(g), set);
  gmprt_lua_failure_release(stale[0]);
  gmprt_lua_failure_release(stale[1]);
  return status;
}

/* Making and freeing */

static size_t size_of_set(int workers) {
  return sizeof(gmprt_task_set) + (size_t)workers * sizeof(gmprt_pool_worker);
}

static void destroy(gmprt_object *object) {
  gmprt_task_set *set = (gmprt_task_set *)object;
  gmprt_lua_failure_release(set->first_error.failure);
  gmprt_lua_failure_release(set->last_error.failure);
  if (set->pool.init)
    set->pool.init->destroy(set->pool.init);
  free(set->pool.lanes);
  gmprt_block_free(set, size_of_set(set->pool.size));
}

/* Queued tasks refer to their task set, and so may errors. */
static void shut(gmprt_object *object) {
  gmprt_task_set *set = (gmprt_task_set *)object;
  gmprt_task_set_lock(set);
  set->closed = true;
  each_list(NULL, set, drop_queued);
  gmprt_lua_failure *first = set->first_error.failure;
  gmprt_lua_failure *last = set->last_error.failure;
  set->first_error = set->last_error = (gmprt_task_error){0};
  gmprt_task_set_unlock(NULL, set);
  gmprt_lua_failure_release(first);
  gmprt_lua_failure_release(last);
}

static void traverse(gmprt_object *object, gmprt_traversal *traversal) {
  gmprt_task_set *set = (gmprt_task_set *)object;
  gmprt_task_set_lock(set);
  gmprt_task_traverse_failure(traversal, set->first_error.failure);
  gmprt_task_traverse_failure(traversal, set->last_error.failure);
  if (set->pool.init)
    traversal->box(traversal, set->pool.init, 1);
  gmprt_task_set_unlock(NULL, set);
}

/* A failure in any heap may now cancel its tasks. */
static void share(gmprt_object *object) {
  gmprt_task_set *set = (gmprt_task_set *)object;
  gmprt_list_each(link, &set->queued) {
    gmprt_object_share(&gmprt_task_of(set, link)->queue.object);
  }
  gmprt_list_each(link, &set->running) {
    gmprt_object_share(&gmprt_task_of(set, link)->queue.object);
  }
}

gmprt_task_set *gmprt_task_set_new(gmprt_lua_heap *heap, gmprt_task_set_kind kind, int64_t limit,
                                   int size) {
  static const gmprt_object_type types[] = {
      [GMPRT_GROUP] = {"group", destroy, shut, traverse, share},
      [GMPRT_POOL] = {"pool", destroy, shut, traverse}};
  gmprt_task_set *set = gmprt_block_new_zeroed(&heap->blocks, size_of_set(size));
  if (!set)
    return NULL;
  if (kind == GMPRT_POOL && limit == INT64_MAX && !(set->pool.lanes = gmprt_pool_lanes_new(size))) {
    free(set);
    return NULL;
  }
  gmprt_object_init(&set->queue.object, &types[kind], heap->base.rt);
  gmprt_list_init(&set->queue.waiters);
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
  for (int i = 0; i < size; i++) {
    set->workers[i] = (gmprt_pool_worker){
        .set = set,
        .balance = {.ticks_seen = GMPRT_POOL_PREPARING, .is_summoned = true, .lead_base = 1}};
    gmprt_list_init(&set->workers[i].assigned);
    gmprt_list_init(&set->workers[i].running);
    gmprt_lock_set_rank(&set->workers[i].lock, TASK_LIST);
  }
  return kind == GMPRT_POOL ? gmprt_queue_shared(set) : set;
}
