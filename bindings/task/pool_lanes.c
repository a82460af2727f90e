/* pool_lanes.c: how an ordinary task passes through a pool without the pool's lock. Nothing here
 * raises or uses a Lua state.
 *
 * As each of Go's Ps has a run queue, each heap submits to a lane, and workers steal from the lanes
 * in turn. They take one task at a time, not half, so a heap's tasks start in the order in which it
 * submitted them. A lane has two locks, so that its submitter and its thieves meet only when the
 * thieves have run out and move the whole of the tail to the head.
 *
 * A limit is one count for the whole pool, so a pool that has one has no lanes. Tasks that are
 * pinned, fail, or never begin take the pool's lock too.
 *
 * Invariants:
 *   - A task of a lane is in its tail, its head or a worker's `running`, and moves in that order
 *     under the locks of both lists. So a walk in the same order misses none.
 *   - It is in none of the set's own lists or counts.
 *   - Whoever is about to wait sets a flag and then reads the counters; whoever changes a counter
 *     then reads the flag. All of that is sequentially consistent, so one sees the other.
 * Lock order: the pool, a lane's head, its tail or a worker, a task.
 */
#include "task/task_set.h"

enum { MOST_LANES = 64 }; /* The bits of `used`. */

gmprt_pool_lanes *gmprt_pool_lanes_new(int size) {
  int count = size < MOST_LANES ? size : MOST_LANES;
  gmprt_pool_lanes *lanes = calloc(1, sizeof *lanes + (size_t)count * sizeof *lanes->items);
  if (!lanes)
    return NULL;
  lanes->count = count;
  for (gmprt_pool_lane *lane = lanes->items; lane < lanes->items + count; lane++) {
    gmprt_lock_set_rank(&lane->head.lock, LANE_HEAD);
    gmprt_lock_set_rank(&lane->tail.lock, TASK_LIST);
    gmprt_list_init(&lane->head.tasks);
    gmprt_list_init(&lane->tail.tasks);
  }
  return lanes;
}

/* Looking. Most pools have one submitter, so only the lanes that have been used are read. */

#define each_lane(bits, mask) for (uint64_t bits = (mask); (bits) != 0; (bits) &= (bits)-1)

static gmprt_pool_lane *lowest_lane(gmprt_pool_lanes *lanes, uint64_t bits) {
  return &lanes->items[__builtin_ctzll(bits)];
}

/* Reads the submitter's cache line only once the head is empty. */
static bool has_tasks(gmprt_pool_lane *lane) {
  int64_t removed = atomic_load(&lane->head.removed);
  return removed < atomic_load(&lane->head.moved) || removed < atomic_load(&lane->tail.added);
}

bool gmprt_pool_lanes_have_tasks(gmprt_pool_lanes *lanes) {
  each_lane(bits, lanes ? atomic_load(&lanes->used) : 0) {
    if (has_tasks(lowest_lane(lanes, bits)))
      return true;
  }
  return false;
}

/* A task may add another and end. So the ends are counted first: the sums are then equal only if
 * there was a moment with no task. */
bool gmprt_pool_lanes_are_finished(const gmprt_task_set *set) {
  gmprt_pool_lanes *lanes = set->pool.lanes;
  if (!lanes)
    return true;
  int64_t unfinished = -set->pool.dropped;
  for (int i = 0; i < set->pool.size; i++)
    unfinished -= atomic_load(&set->workers[i].ended);
  each_lane(bits, atomic_load(&lanes->used)) {
    unfinished += atomic_load(&lowest_lane(lanes, bits)->tail.added);
  }
  return unfinished == 0;
}

/* Adding */

bool gmprt_pool_lanes_add(gmprt_lua_heap *heap, gmprt_task_set *set, gmprt_task *task) {
  gmprt_pool_lanes *lanes = set->pool.lanes;
  unsigned index = (unsigned)heap->base.number % (unsigned)lanes->count;
  gmprt_pool_lane *lane = &lanes->items[index];
  if (gmprt_unlikely(!(atomic_load(&lanes->used) >> index & 1)))
    atomic_fetch_or(&lanes->used, (uint64_t)1 << index);
  gmprt_lock_acquire(&lane->tail.lock);
  gmprt_object_lock(&task->queue.object);
  bool is_added = !lane->tail.refuses && !task->canceled;
  if (is_added) {
    gmprt_retain(set);
    task->sets[GMPRT_POOL] = set;
    task->lane = lane;
    task->state = GMPRT_TASK_QUEUED;
    gmprt_list_append(&lane->tail.tasks, &task->links[GMPRT_POOL]);
    atomic_fetch_add(&lane->tail.added, 1);
  }
  gmprt_object_unlock(&task->queue.object);
  gmprt_lock_release(&lane->tail.lock);
  gmprt_race_point();
  if (is_added && atomic_load(&lanes->has_idle_workers))
    gmprt_pool_lock_and_wake(heap, set);
  return is_added;
}

/* Taking */

/* Tasks that are being dropped are passed over; they leave the lane soon. */
static gmprt_task *claim_first(gmprt_link *list) {
  gmprt_list_each(link, list) {
    gmprt_task *task = gmprt_container_of(link - GMPRT_POOL, gmprt_task, links);
    if (gmprt_task_claim(task))
      return task;
  }
  return NULL;
}

/* The caller holds the head's lock. */
static void move_tail_to_head(gmprt_pool_lane *lane) {
  gmprt_link *head = &lane->head.tasks, *tail = &lane->tail.tasks;
  gmprt_lock_acquire(&lane->tail.lock);
  if (!gmprt_list_is_empty(tail)) {
    tail->next->prev = head->prev;
    head->prev->next = tail->next;
    tail->prev->next = head;
    head->prev = tail->prev;
    gmprt_list_init(tail);
  }
  /* Relaxed: an older value only makes has_tasks read `added`. */
  gmprt_store_relaxed(&lane->head.moved, gmprt_load_relaxed(&lane->tail.added));
  gmprt_lock_release(&lane->tail.lock);
}

static gmprt_task *take_from(gmprt_pool_lane *lane, gmprt_pool_worker *worker) {
  gmprt_lock_acquire(&lane->head.lock);
  gmprt_task *task = claim_first(&lane->head.tasks);
  if (!task) {
    move_tail_to_head(lane);
    task = claim_first(&lane->head.tasks);
  }
  if (task) {
    gmprt_list_remove(&task->links[GMPRT_POOL]);
    task->worker = worker;
    task->has_place[GMPRT_POOL] = true;
    worker->load++;
    gmprt_lock_acquire(&worker->lock);
    gmprt_list_append(&worker->running, &task->links[GMPRT_POOL]);
    gmprt_lock_release(&worker->lock);
    atomic_fetch_add(&lane->head.removed, 1);
  }
  gmprt_lock_release(&lane->head.lock);
  return task;
}

static gmprt_task *take_among(gmprt_pool_worker *worker, uint64_t mask) {
  each_lane(bits, mask) {
    gmprt_pool_lane *lane = lowest_lane(worker->set->pool.lanes, bits);
    gmprt_task *task = has_tasks(lane) ? take_from(lane, worker) : NULL;
    if (task) {
      worker->lanes_served = bits ^ (bits - 1);
      return task;
    }
  }
  return NULL;
}

gmprt_task *gmprt_pool_lanes_take(gmprt_pool_worker *worker) {
  uint64_t used = atomic_load(&worker->set->pool.lanes->used), served = worker->lanes_served;
  gmprt_task *task = take_among(worker, used & ~served);
  return task ? task : take_among(worker, used & served);
}

/* Leaving */

/* While the worker has other tasks, or a lane has, the last to end is still to come. */
bool gmprt_pool_lanes_leave(gmprt_task_set *set, gmprt_task *task) {
  gmprt_pool_lanes *lanes = set->pool.lanes;
  gmprt_pool_worker *worker = task->worker;
  gmprt_lock_acquire(&worker->lock);
  gmprt_list_remove(&task->links[GMPRT_POOL]);
  gmprt_lock_release(&worker->lock);
  atomic_fetch_add(&worker->ended, 1);
  gmprt_race_point();
  return --worker->load == 0 &&
         (atomic_load(&lanes->is_closed) ||
          (atomic_load(&lanes->is_awaited) && !gmprt_pool_lanes_have_tasks(lanes)));
}

void gmprt_pool_lanes_drop(gmprt_task_set *set, gmprt_task *task) {
  gmprt_pool_lane *lane = task->lane;
  gmprt_lock_acquire(&lane->head.lock);
  move_tail_to_head(lane);
  gmprt_list_remove(&task->links[GMPRT_POOL]);
  atomic_fetch_add(&lane->head.removed, 1);
  gmprt_lock_release(&lane->head.lock);
  set->pool.dropped++;
}

/* Under the pool's lock */

/* Every submitter and worker reads the flags, so they are written only when they change. */
static void set_flag(atomic_bool *flag, bool value) {
  if (gmprt_load_relaxed(flag) != value)
    atomic_store(flag, value);
}

void gmprt_pool_lanes_update_flags(gmprt_task_set *set) {
  gmprt_pool_lanes *lanes = set->pool.lanes;
  set_flag(&lanes->has_idle_workers, !gmprt_list_is_empty(&set->starters));
  set_flag(&lanes->is_awaited, !gmprt_list_is_empty(&set->queue.waiters));
  set_flag(&lanes->pool_has_queued, set->queued_count > 0);
}

void gmprt_pool_lanes_update_refusal(gmprt_task_set *set) {
  gmprt_pool_lanes *lanes = set->pool.lanes;
  if (!lanes)
    return;
  for (gmprt_pool_lane *lane = lanes->items; lane < lanes->items + lanes->count; lane++) {
    gmprt_lock_acquire(&lane->tail.lock);
    lane->tail.refuses = set->closed || set->canceled;
    gmprt_lock_release(&lane->tail.lock);
  }
  set_flag(&lanes->is_closed, set->closed);
}

void gmprt_pool_lanes_each_list(gmprt_lua_heap *heap, gmprt_task_set *set,
                                gmprt_task_list_visitor visit) {
  gmprt_pool_lanes *lanes = set->pool.lanes;
  if (!lanes)
    return;
  each_lane(bits, atomic_load(&lanes->used)) {
    gmprt_pool_lane *lane = lowest_lane(lanes, bits);
    gmprt_lock_acquire(&lane->head.lock);
    move_tail_to_head(lane);
    visit(heap, set, &lane->head.tasks);
    gmprt_lock_release(&lane->head.lock);
  }
  for (gmprt_pool_worker *worker = set->workers; worker < set->workers + set->pool.size; worker++) {
    gmprt_lock_acquire(&worker->lock);
    visit(heap, set, &worker->running);
    gmprt_lock_release(&worker->lock);
  }
}
