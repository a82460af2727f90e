/* task_set.h: what the files that work on a task set under its lock know of each other.
 *
 * Except where it says otherwise, each function here expects the set to be locked.
 */
#ifndef GMPRT_LUA_TASK_SET_H
#define GMPRT_LUA_TASK_SET_H

#include "task/tasks.h"

static inline void gmprt_task_set_lock(gmprt_task_set *set) {
  gmprt_object_lock(&set->queue.object);
}

/* Then wakes the goroutines, and ends the tasks, that were put aside under the lock. */
void gmprt_task_set_unlock(gmprt_lua_heap *heap, gmprt_task_set *set);

static inline gmprt_task *gmprt_task_of(const gmprt_task_set *set, gmprt_link *link) {
  return gmprt_container_of(link - set->kind, gmprt_task, links);
}

static inline void gmprt_task_set_wake_all(gmprt_task_set *set, gmprt_waitq *queue) {
  if (!gmprt_list_is_empty(queue))
    gmprt_waitq_claim_all(&set->queue.object, queue, GMPRT_PENDING, &set->to_wake);
}

/* Counts a queued task against the limit, and moves it to `list`. */
static inline void gmprt_task_set_place(gmprt_task_set *set, gmprt_task *task, gmprt_link *list) {
  gmprt_list_remove(&task->links[set->kind]);
  gmprt_list_append(list, &task->links[set->kind]);
  task->has_place[set->kind] = true;
  set->queued_count--;
  set->running_count++;
}

/* Ends the tasks in `list` that have not begun. FAILED here means for lack of memory. */
void gmprt_task_set_end_queued(gmprt_task_set *set, gmprt_link *list, gmprt_task_outcome outcome);

/* Ends, for lack of memory, all of a closed pool's tasks that have not begun. */
void gmprt_task_set_fail_queued(gmprt_task_set *set);

/* pool_lanes.c */

/* The queue of the heaps whose numbers lead to it. Each lock guards the writing of its half, and
 * the counts only grow. */
struct gmprt_pool_lane {
  char padding[GMPRT_CACHE_LINE];
  struct {
    gmprt_lock lock;
    gmprt_link tasks;
    _Atomic int64_t moved, removed; /* To here from the tail; from the lane. */
  } head;
  char more_padding[GMPRT_CACHE_LINE];
  struct {
    gmprt_lock lock;
    bool refuses; /* The pool is closed or canceled. */
    gmprt_link tasks;
    _Atomic int64_t added;
  } tail;
};

/* The flags say when the pool's lock is needed after all, and are written under it. */
struct gmprt_pool_lanes {
  char padding[GMPRT_CACHE_LINE];
  atomic_bool has_idle_workers, is_awaited, is_closed;
  atomic_bool pool_has_queued; /* A hint: the set's own queue, which goes first, has tasks. */
  int count;                   /* Constant. */
  _Atomic uint64_t used;       /* A bit for each lane, which its first submitter sets. */
  gmprt_pool_lane items[];
};

/* Returns NULL when out of memory. Free it with `free`. */
gmprt_pool_lanes *gmprt_pool_lanes_new(int size);

/* Queues a task, unless it or the pool is canceled, or the pool is closed. The set is not locked.
 */
bool gmprt_pool_lanes_add(gmprt_lua_heap *heap, gmprt_task_set *set, gmprt_task *task);

/* These three may be called with or without the lock. The first accepts NULL. The second claims a
 * task, or returns NULL. The third is for a task that was taken and has ended, and returns whether
 * somebody may have to be woken. */
bool gmprt_pool_lanes_have_tasks(gmprt_pool_lanes *lanes);
gmprt_task *gmprt_pool_lanes_take(gmprt_pool_worker *worker);
bool gmprt_pool_lanes_leave(gmprt_task_set *set, gmprt_task *task);

/* For a task that has ended in its lane. */
void gmprt_pool_lanes_drop(gmprt_task_set *set, gmprt_task *task);

/* Called as the lock is released. */
void gmprt_pool_lanes_update_flags(gmprt_task_set *set);

/* The rest accept a set that has no lanes. */

/* Whether every task that joined a lane has ended. */
bool gmprt_pool_lanes_are_finished(const gmprt_task_set *set);

/* Call it after changing `closed` or `canceled`. */
void gmprt_pool_lanes_update_refusal(gmprt_task_set *set);

/* Visits, under its lock, each list that has tasks of the lanes, which must be refusing more. */
typedef void (*gmprt_task_list_visitor)(gmprt_lua_heap *heap, gmprt_task_set *set,
                                        gmprt_link *list);
void gmprt_pool_lanes_each_list(gmprt_lua_heap *heap, gmprt_task_set *set,
                                gmprt_task_list_visitor visit);

/* pool_queue.c */

/* Sees to it that a worker will come for a task that has just joined the queue. */
void gmprt_pool_offer(gmprt_task_set *set, gmprt_task *task);

/* Wakes a worker if a queued task could start, and all of them if no more will come. */
void gmprt_pool_wake_workers(gmprt_task_set *set);

/* The same for a set that is not locked. */
void gmprt_pool_lock_and_wake(gmprt_lua_heap *heap, gmprt_task_set *set);

/* Cancels the `init` that `worker` is running, if no task can come for it any more. */
void gmprt_pool_cancel_unneeded_init(const gmprt_pool_worker *worker);

/* Wakes `worker`, if it is waiting for work. */
void gmprt_pool_wake_worker(gmprt_pool_worker *worker);

/* pool_balance.c */

/* A `ticks_seen` for a heap that is starting, running `init`, or decoding a task. */
#define GMPRT_POOL_PREPARING (-1)

/* Records that `worker` has come to the queue. It needs no lock. */
void gmprt_pool_note_visit(gmprt_pool_worker *worker);

/* Records that `worker` is being woken, and that its heap is idle. */
void gmprt_pool_note_summons(gmprt_pool_worker *worker);

/* Whether no heap has clearly fewer tasks than `worker`, which may then take one without asking the
 * next function. It needs no lock. */
bool gmprt_pool_is_among_lightest(gmprt_pool_worker *worker);

/* If `worker`, which has tasks, should leave the next to another heap, wakes that heap's worker and
 * returns when to ask again. Otherwise returns 0. */
gmprt_time gmprt_pool_defer_to_lighter(gmprt_pool_worker *worker);

#endif
