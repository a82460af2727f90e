/* crew.c: the books of a group or a pool. Nothing here raises or uses a Lua state.
 *
 * A pool's tasks wait in one queue and are never assigned to a heap: a submission only wakes a
 * feeder, and whichever feeder comes first takes the task. So a busy heap holds up nothing that has
 * not started.
 *
 * Invariants:
 *   - Every task that has joined and not left is in `queued` or `running`, and `running_count`
 *     never passes the limit.
 *   - While a queued task could start, a starter is awake or about to be.
 *   - Waiters of all three kinds are woken with PENDING, and look again for themselves.
 */
#include "task/tasks.h"

/* How long a feeder leaves a task to a less loaded heap that has been woken for it. Real time. */
#define COURTESY (50 * GMPRT_MILLISECOND)

/* What must be done once the lock is released. */
typedef struct aftermath {
  gmprt_batch woken;
  gmprt_task *dropped;
} aftermath;

static gmprt_task *task_of(const gmprt_crew *crew, gmprt_link *link) {
  return gmprt_container_of(link - crew->kind, gmprt_task, links);
}

static void lock(gmprt_crew *crew) { gmprt_lock_acquire(&crew->queue.object.lock); }

static void unlock(gmprt_lua_heap *heap, gmprt_crew *crew, aftermath *after) {
  gmprt_lock_release(&crew->queue.object.lock);
  if (after->woken.head)
    gmprt_wake_all(heap ? &heap->base : NULL, &after->woken);
  while (after->dropped) {
    gmprt_task *task = after->dropped;
    after->dropped = task->next;
    gmprt_task_drop(heap, task);
  }
}

static gmprt_lua_heap *heap_of(const gmprt_g *g) { return (gmprt_lua_heap *)g->heap; }

static void wake_all(gmprt_crew *crew, gmprt_waitq *queue, aftermath *after) {
  if (!gmprt_list_is_empty(queue))
    gmprt_waitq_claim_all(&crew->queue.object, queue, GMPRT_PENDING, &after->woken);
}

static gmprt_verdict verdict_of(gmprt_lua_failure *failure) {
  gmprt_lua_failure_retain(failure);
  return (gmprt_verdict){failure, true};
}

/* Life */

static void destroy(gmprt_object *object) {
  gmprt_crew *crew = (gmprt_crew *)object;
  gmprt_lua_failure_release(crew->first_failure.failure);
  gmprt_lua_failure_release(crew->last_verdict.failure);
  if (crew->init)
    crew->init->destroy(crew->init);
  free(crew);
}

static void claim_queued(gmprt_crew *crew, gmprt_task **claimed) {
  gmprt_list_each(link, &crew->queued) {
    gmprt_task *task = task_of(crew, link);
    if (gmprt_task_claim(task)) {
      task->next = *claimed;
      *claimed = task;
    }
  }
}

/* Queued tasks refer to their crew, and so may errors. */
static void shut(gmprt_object *object) {
  gmprt_crew *crew = (gmprt_crew *)object;
  aftermath after = {0};
  lock(crew);
  crew->closed = true;
  claim_queued(crew, &after.dropped);
  gmprt_lua_failure *first = crew->first_failure.failure;
  gmprt_lua_failure *last = crew->last_verdict.failure;
  crew->first_failure = crew->last_verdict = (gmprt_verdict){0};
  unlock(NULL, crew, &after);
  gmprt_lua_failure_release(first);
  gmprt_lua_failure_release(last);
}

static void traverse(gmprt_object *object, gmprt_traversal *traversal) {
  gmprt_crew *crew = (gmprt_crew *)object;
  lock(crew);
  gmprt_task_traverse_failure(traversal, crew->first_failure.failure);
  gmprt_task_traverse_failure(traversal, crew->last_verdict.failure);
  if (crew->init)
    traversal->box(traversal, crew->init, 1);
  unlock(NULL, crew, &(aftermath){0});
}

static void starter_ended(gmprt_lua_owner *owner, gmprt_lua_heap *heap, gmprt_status why);

gmprt_crew *gmprt_crew_new(gmprt_runtime *rt, gmprt_crew_kind kind, int64_t limit, int size) {
  static const gmprt_object_type types[] = {[GMPRT_GROUP] = {"group", destroy, shut, traverse},
                                            [GMPRT_POOL] = {"pool", destroy, shut, traverse}};
  gmprt_crew *crew =
      gmprt_queue_new(rt, &types[kind], sizeof *crew + (size_t)size * sizeof *crew->workers);
  if (!crew)
    return NULL;
  gmprt_lock_set_rank(&crew->queue.object.lock, CREW);
  gmprt_list_init(&crew->seekers);
  gmprt_list_init(&crew->starters);
  gmprt_list_init(&crew->queued);
  gmprt_list_init(&crew->running);
  gmprt_list_init(&crew->failed);
  crew->starter_owner.ended = starter_ended;
  crew->kind = kind;
  crew->limit = limit;
  crew->round = 1;
  crew->size = crew->live_workers = size;
  for (int i = 0; i < size; i++)
    crew->workers[i] = (gmprt_worker){.crew = crew, .expected = gmprt_clock() + COURTESY};
  return gmprt_queue_shared(crew);
}

/* Starting tasks. The caller of each static function from here on holds the lock. */

static bool can_start(const gmprt_crew *crew) {
  return crew->queued_count > 0 && crew->running_count < crew->limit;
}

static bool has_room(const gmprt_crew *crew) {
  return crew->queued_count + crew->running_count < crew->limit;
}

static gmprt_worker *worker_of(const gmprt_waiter *waiter) { return waiter->value.as.pointer; }

/* The parked feeder whose heap is idle and has the fewest tasks, or NULL. */
static gmprt_waiter *best_idle_feeder(gmprt_crew *crew) {
  gmprt_waiter *best = NULL;
  gmprt_list_each(link, &crew->starters) {
    gmprt_waiter *waiter = gmprt_container_of(link, gmprt_waiter, link);
    if ((!best || worker_of(waiter)->load < worker_of(best)->load) &&
        gmprt_heap_is_idle(waiter->g->heap))
      best = waiter;
  }
  return best;
}

static bool summon(gmprt_crew *crew, gmprt_waiter *feeder, aftermath *after) {
  if (!feeder || !gmprt_waiter_claim(&crew->queue.object, feeder, GMPRT_PENDING))
    return false;
  worker_of(feeder)->expected = gmprt_clock() + COURTESY;
  gmprt_batch_add(&after->woken, feeder->g);
  return true;
}

/* An idle heap will come at once. If none is idle, nobody can tell which will be free first. */
static void rouse_starters(gmprt_crew *crew, aftermath *after) {
  if (gmprt_list_is_empty(&crew->starters))
    return;
  bool wake_everyone = crew->kind == GMPRT_GROUP || (crew->closed && crew->queued_count == 0);
  if (wake_everyone || (can_start(crew) && !summon(crew, best_idle_feeder(crew), after)))
    wake_all(crew, &crew->starters, after);
}

/* One at a time: each seeker that finds room wakes the next. */
static void rouse_seeker(gmprt_crew *crew, aftermath *after) {
  if (gmprt_list_is_empty(&crew->seekers) || !has_room(crew))
    return;
  gmprt_waiter *seeker = gmprt_waitq_claim(&crew->queue.object, &crew->seekers, GMPRT_PENDING);
  if (seeker)
    gmprt_batch_add(&after->woken, seeker->g);
}

static void give_place(gmprt_crew *crew, gmprt_task *task) {
  gmprt_list_append(&crew->running, &task->links[crew->kind]);
  task->has_place[crew->kind] = true;
  crew->running_count++;
}

/* Returns false if the task was dropped meanwhile. */
static bool promote(gmprt_crew *crew, gmprt_task *task) {
  if (!gmprt_task_claim(task))
    return false;
  gmprt_list_remove(&task->links[crew->kind]);
  crew->queued_count--;
  give_place(crew, task);
  return true;
}

static gmprt_status enrol(gmprt_crew *crew, gmprt_task *task) {
  if (crew->closed)
    return crew->starved ? GMPRT_NOMEM : GMPRT_CLOSED;
  if (crew->canceled || task->canceled)
    return GMPRT_CANCELED;
  gmprt_retain(crew);
  task->crews[crew->kind] = crew;
  crew->sibling_count += task->is_sibling;
  if (crew->kind == GMPRT_GROUP && crew->queued_count == 0 && has_room(crew)) {
    give_place(crew, task);
    return GMPRT_OK;
  }
  gmprt_list_append(&crew->queued, &task->links[crew->kind]);
  crew->queued_count++;
  task->state = GMPRT_TASK_QUEUED;
  return GMPRT_PENDING;
}

gmprt_status gmprt_crew_join(gmprt_lua_heap *heap, gmprt_crew *crew, gmprt_task *task) {
  aftermath after = {0};
  lock(crew);
  gmprt_object_lock(&task->queue.object);
  gmprt_status status = enrol(crew, task);
  gmprt_object_unlock(&task->queue.object);
  if (crew->kind == GMPRT_POOL)
    rouse_starters(crew, &after);
  unlock(heap, crew, &after);
  return status;
}

static bool is_queued(gmprt_task *task) {
  gmprt_object_lock(&task->queue.object);
  bool queued = task->state == GMPRT_TASK_QUEUED;
  gmprt_object_unlock(&task->queue.object);
  return queued;
}

gmprt_status gmprt_crew_place_begin(gmprt_g *g, gmprt_crew *crew, gmprt_task *task) {
  gmprt_status status = GMPRT_INVALID;
  lock(crew);
  if (crew->running_count < crew->limit)
    status = promote(crew, task) ? GMPRT_OK : GMPRT_INVALID;
  else if (is_queued(task))
    status = gmprt_wait_on(g, &crew->queue.object, &crew->starters, "group limit", GMPRT_NEVER);
  unlock(heap_of(g), crew, &(aftermath){0});
  return status;
}

static bool is_much_lighter(const gmprt_worker *other, const gmprt_worker *worker) {
  return other->load + other->load / 8 < worker->load;
}

/* Tasks that block stay in their heap, so the first feeder to wake would otherwise collect a whole
 * burst of them. Returns until when `worker` should leave the queue to another, or 0. */
static gmprt_time give_way(gmprt_worker *worker, aftermath *after) {
  gmprt_crew *crew = worker->crew;
  if (worker->load == 0)
    return 0;
  gmprt_waiter *idle = best_idle_feeder(crew);
  if (idle && is_much_lighter(worker_of(idle), worker))
    summon(crew, idle, after);
  for (int i = 0; i < crew->size; i++) {
    const gmprt_worker *other = &crew->workers[i];
    if (other->expected && is_much_lighter(other, worker) && gmprt_clock() < other->expected)
      return other->expected;
  }
  return 0;
}

/* Tasks that are being dropped are passed over; they leave the queue soon. */
static gmprt_task *promote_oldest(gmprt_crew *crew) {
  gmprt_list_each(link, &crew->queued) {
    if (promote(crew, task_of(crew, link)))
      return task_of(crew, link);
  }
  return NULL;
}

gmprt_status gmprt_crew_take_begin(gmprt_g *g, gmprt_worker *worker, gmprt_task **task) {
  gmprt_crew *crew = worker->crew;
  aftermath after = {0};
  gmprt_status status = GMPRT_OK;
  lock(crew);
  worker->expected = 0;
  gmprt_time yield_until = can_start(crew) ? give_way(worker, &after) : 0;
  *task = can_start(crew) && !yield_until ? promote_oldest(crew) : NULL;
  if (*task) {
    (*task)->worker = worker;
    worker->load++;
    rouse_starters(crew, &after);
  } else if (crew->closed && crew->queued_count == 0) {
    status = GMPRT_CLOSED;
  } else {
    status = gmprt_wait_on(g, &crew->queue.object, &crew->starters, "pool work",
                           yield_until ? yield_until : GMPRT_NEVER);
    g->waiter.value = gmprt_pointer(worker);
  }
  unlock(heap_of(g), crew, &after);
  return status;
}

/* Ending tasks */

static void interrupt_each(gmprt_lua_heap *heap, gmprt_crew *crew, gmprt_link *list,
                           aftermath *after) {
  gmprt_list_each(link, list) {
    gmprt_task *task = task_of(crew, link);
    if (gmprt_task_interrupt(heap, task)) {
      task->next = after->dropped;
      after->dropped = task;
    }
  }
}

static void cancel(gmprt_lua_heap *heap, gmprt_crew *crew, aftermath *after) {
  if (crew->canceled)
    return;
  crew->canceled = true;
  interrupt_each(heap, crew, &crew->queued, after);
  interrupt_each(heap, crew, &crew->running, after);
}

void gmprt_crew_cancel(gmprt_lua_heap *heap, gmprt_crew *crew) {
  aftermath after = {0};
  lock(crew);
  cancel(heap, crew, &after);
  unlock(heap, crew, &after);
}

static void note_failure(gmprt_lua_heap *heap, gmprt_crew *crew, gmprt_task *task,
                         aftermath *after) {
  if (crew->first_failure.failed)
    return;
  if (crew->kind == GMPRT_GROUP) {
    crew->first_failure = verdict_of(task->failure);
    cancel(heap, crew, after);
  } else if (!gmprt_peek(&task->spoken_for)) {
    gmprt_list_append(&crew->failed, &task->links[GMPRT_POOL]);
  }
}

void gmprt_crew_leave(gmprt_lua_heap *heap, gmprt_crew *crew, gmprt_task *task) {
  aftermath after = {0};
  lock(crew);
  gmprt_list_remove(&task->links[crew->kind]);
  if (task->has_place[crew->kind])
    crew->running_count--;
  else
    crew->queued_count--;
  if (crew->kind == GMPRT_POOL && task->worker)
    task->worker->load--;
  if (task->outcome == GMPRT_TASK_FAILED)
    note_failure(heap, crew, task, &after);
  bool was_last_sibling = task->is_sibling && --crew->sibling_count == 0;
  if (was_last_sibling || crew->running_count + crew->queued_count == 0)
    wake_all(crew, &crew->queue.waiters, &after);
  rouse_starters(crew, &after);
  rouse_seeker(crew, &after);
  unlock(heap, crew, &after);
}

/* Makes the failure of a task in `failed` the first for good, which rules out all that came later.
 * Returns the one that it replaces, for the caller to release. */
static gmprt_lua_failure *settle_on(gmprt_crew *crew, gmprt_task *task) {
  for (gmprt_link *link = &task->links[GMPRT_POOL], *next; link != &crew->failed; link = next) {
    next = link->next;
    gmprt_list_remove(link);
  }
  gmprt_lua_failure *replaced = crew->first_failure.failure;
  crew->first_failure = verdict_of(task->failure);
  return replaced;
}

/* Nobody can take the task's error now. So a pool that is never waited for keeps only one. */
void gmprt_crew_forget(gmprt_crew *crew, gmprt_task *task) {
  gmprt_lua_failure *replaced = NULL;
  lock(crew);
  if (gmprt_is_linked(&task->links[GMPRT_POOL])) {
    if (gmprt_peek(&task->spoken_for))
      gmprt_list_remove(&task->links[GMPRT_POOL]);
    else
      replaced = settle_on(crew, task);
  }
  unlock(NULL, crew, &(aftermath){0});
  gmprt_lua_failure_release(replaced);
}

bool gmprt_crew_may_raise(gmprt_crew *crew, gmprt_task *task) {
  lock(crew);
  bool may = gmprt_is_linked(&task->links[GMPRT_POOL]) && !gmprt_peek(&task->spoken_for);
  unlock(NULL, crew, &(aftermath){0});
  return may;
}

void gmprt_crew_close(gmprt_crew *crew) {
  aftermath after = {0};
  lock(crew);
  crew->closed = true;
  rouse_starters(crew, &after);
  unlock(NULL, crew, &after);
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
  gmprt_crew *crew = gmprt_container_of(owner, gmprt_crew, starter_owner);
  gmprt_task *stranded = NULL;
  lock(crew);
  if (gmprt_peek(&crew->resignations) > 0) {
    atomic_fetch_sub(&crew->resignations, 1);
  } else if (why != GMPRT_CLOSED) {
    atomic_fetch_add(&crew->lost_starters, 1);
    claim_queued(crew, &stranded);
  }
  unlock(heap, crew, &(aftermath){0});
  fail_for_lack_of_memory(heap, stranded);
  gmprt_release(crew);
}

void gmprt_crew_own_starter(gmprt_crew *crew, gmprt_lua_g *starter) {
  gmprt_retain(crew);
  starter->owner = &crew->starter_owner;
}

void gmprt_crew_lose_worker(gmprt_lua_heap *heap, gmprt_worker *worker) {
  gmprt_crew *crew = worker->crew;
  aftermath after = {0};
  gmprt_task *stranded = NULL;
  lock(crew);
  worker->expected = 0;
  if (--crew->live_workers == 0) {
    crew->starved = !crew->closed;
    crew->closed = true;
    claim_queued(crew, &stranded);
  }
  rouse_starters(crew, &after);
  unlock(heap, crew, &after);
  fail_for_lack_of_memory(heap, stranded);
}

/* Waiting */

gmprt_status gmprt_crew_ready_begin(gmprt_g *g, gmprt_crew *crew, bool again) {
  aftermath after = {0};
  gmprt_status status = GMPRT_OK;
  lock(crew);
  if (!has_room(crew))
    status = gmprt_wait_on(g, &crew->queue.object, &crew->seekers, "room for a task", GMPRT_NEVER);
  if (again && status == GMPRT_PENDING)
    gmprt_waitq_move_to_front(&crew->seekers, g);
  else if (again)
    rouse_seeker(crew, &after);
  unlock(heap_of(g), crew, &after);
  return status;
}

/* Puts in `stale` up to two failures for the caller to release. */
static void end_round(gmprt_crew *crew, gmprt_lua_failure *stale[2], aftermath *after) {
  for (gmprt_link *link = crew->failed.next, *next; link != &crew->failed; link = next) {
    next = link->next;
    if (!gmprt_peek(&task_of(crew, link)->spoken_for)) {
      stale[0] = settle_on(crew, task_of(crew, link));
      break;
    }
    gmprt_list_remove(link);
  }
  stale[1] = crew->last_verdict.failure;
  crew->last_verdict = crew->first_failure;
  crew->first_failure = (gmprt_verdict){0};
  crew->canceled = false;
  crew->round++;
  wake_all(crew, &crew->queue.waiters, after);
}

gmprt_status gmprt_crew_wait_begin(gmprt_g *g, gmprt_crew *crew, int64_t *round,
                                   gmprt_time deadline, gmprt_verdict *verdict) {
  gmprt_object *object = &crew->queue.object;
  aftermath after = {0};
  gmprt_lua_failure *stale[2] = {NULL, NULL};
  gmprt_status status = GMPRT_OK;
  bool overdue = deadline != GMPRT_NEVER && gmprt_clock() >= deadline;
  lock(crew);
  if (*round == 0)
    *round = crew->round;
  if (*round == crew->round) {
    if ((overdue ? crew->sibling_count : crew->running_count + crew->queued_count) == 0)
      end_round(crew, stale, &after);
    else
      status = gmprt_wait_on(g, object, &crew->queue.waiters,
                             crew->kind == GMPRT_GROUP ? "group wait" : "pool wait",
                             overdue ? GMPRT_NEVER : deadline);
  }
  if (status == GMPRT_OK && crew->last_verdict.failed)
    *verdict = verdict_of(crew->last_verdict.failure);
  unlock(heap_of(g), crew, &after);
  gmprt_lua_failure_release(stale[0]);
  gmprt_lua_failure_release(stale[1]);
  return status;
}
