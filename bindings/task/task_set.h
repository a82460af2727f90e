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

/* pool_queue.c */

/* Sees to it that a worker will come for a task that has just joined the queue. */
void gmprt_pool_offer(gmprt_task_set *set, gmprt_task *task);

/* Wakes a worker if a queued task could start, and all of them if no more will come. */
void gmprt_pool_wake_workers(gmprt_task_set *set);

/* Cancels the `init` that `worker` is running, if no task can come for it any more. */
void gmprt_pool_cancel_unneeded_init(const gmprt_pool_worker *worker);

/* Wakes `worker`, if it is waiting for work. */
void gmprt_pool_wake_worker(gmprt_pool_worker *worker);

/* pool_balance.c */

/* A `ticks_seen` for a heap that is starting, running `init`, or decoding a task. */
#define GMPRT_POOL_PREPARING (-1)

/* Records that `worker` has come to the queue. */
void gmprt_pool_note_visit(gmprt_pool_worker *worker);

/* Records that `worker` is being woken, and that its heap is idle. */
void gmprt_pool_note_summons(gmprt_pool_worker *worker);

/* If `worker`, which has tasks, should leave the next to another heap, wakes that heap's worker and
 * returns when to ask again. Otherwise returns 0. */
gmprt_time gmprt_pool_defer_to_lighter(gmprt_pool_worker *worker);

#endif
